"""The index of calls gains each call's run and state. Readers fill them in, as they index every run again."""

from alembic import op
from sqlalchemy import Column, Text, column, table

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for name in ("run_id", "state"):
        op.add_column("surecall_calls", Column(name, Text, nullable=False, server_default=""))
    op.execute(table("surecall_runs", column("is_indexed")).update().values(is_indexed=False))
