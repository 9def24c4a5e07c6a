"""The releases of each agent, and its live workers."""

from typing import Any

from alembic import op
from sqlalchemy import Column, Double, Integer, Text

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    _table("releases", id=Text, agent=Text, first_seen=Double, body=Text)
    _table("workers", id=Text, agent=Text, identity=Text, release=Text, absent=Text, seen_at=Double)
    _table("current_releases", agent=Text, number=Integer, body=Text)


def _table(table: str, /, **columns: Any) -> None:
    """The first column is its primary key."""
    listed = enumerate(columns.items())
    op.create_table(
        f"surecall_{table}",
        *(Column(name, kind, primary_key=not place, nullable=False) for place, (name, kind) in listed),
    )
