"""Tenants, and the lease of a running write. All that was stored before belongs to the default tenant."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text, false

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("runs", "effects", "pending", "audiences", "accounts"):
        op.add_column(f"surecall_{table}", Column("tenant", Text, nullable=False, server_default=""))
    op.add_column("surecall_runs", Column("context", Text, nullable=False, server_default="{}"))
    op.add_column("surecall_effects", Column("alive_until", Double, nullable=False, server_default="0"))
    op.add_column("surecall_effects", Column("fingerprint", Text, nullable=False, server_default=""))
    op.add_column("surecall_accounts", Column("all_tenants", Boolean, nullable=False, server_default=false()))
    _index("runs", "tenant", "started_at")
    _index("effects", "state", "root_id")
    _index("effects", "fingerprint", "recorded_at")
    _index("audiences", "tenant", "audience", "waits", "asked_at", "call_id", "barred")


def _index(table: str, *columns: str) -> None:
    op.create_index(f"surecall_{table}_by_{columns[0]}", f"surecall_{table}", list(columns))
