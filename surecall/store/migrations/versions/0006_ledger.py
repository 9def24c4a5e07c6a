"""Listing writes by time, and what it takes to tell that a store is behind Temporal."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_index("surecall_writes_by_started_at", "surecall_writes", ["started_at", "id"])
    op.create_table("surecall_identity", Column("id", Text, primary_key=True))
    op.create_table(
        "surecall_pruned_runs",
        Column("id", Text, primary_key=True),
        Column("agent", Text, nullable=False),
        Column("tenant", Text, nullable=False, server_default=""),
    )
