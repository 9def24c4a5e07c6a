"""Batches and their items."""

from alembic import op
from sqlalchemy import Column, Double, Integer, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "surecall_batches",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("run_id", "body")),
        Column("tenant", Text, nullable=False, server_default=""),
    )
    texts = ("run_id", "stage", "write_id", "digest", "approval", "outcome", "flag", "shown", "body")
    op.create_table(
        "surecall_batch_items",
        Column("batch_id", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("rank", Integer, nullable=False),
        Column("size", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in texts),
        Column("tenant", Text, nullable=False, server_default=""),
    )
    op.create_index("surecall_batches_by_run_id", "surecall_batches", ["run_id"])
    op.create_index("surecall_batch_items_by_run_id", "surecall_batch_items", ["run_id"])
    op.create_index("surecall_batch_items_by_stage", "surecall_batch_items", ["stage", "batch_id", "rank", "number"])
