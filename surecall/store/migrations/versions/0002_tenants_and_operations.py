"""Tenants, business operations and waits. All that was stored before belongs to the default tenant."""

from typing import Any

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
    _add_operations()


def _add_operations() -> None:
    op.add_column("surecall_effects", Column("holds", Text, nullable=False, server_default="null"))
    _table("holds", 2, name=Text, effect_key=Text, amount=Text, at=Double, run_id=Text, call_id=Text, tenant=Text)
    _table(
        "limit_totals",
        1,
        scope=Text,
        since=Double,
        total=Text,
        name=Text,
        per=Text,
        most=Text,
        within=Double,
        tenant=Text,
    )
    _table("freed_keys", 2, name=Text, at=Double, call_id=Text, operator=Text, reason=Text, tenant=Text)
    _table("locks", 1, name=Text, effect_key=Text, token=Text, until=Double, tenant=Text)
    _table("pauses", 4, agent=Text, tool=Text, tenant=Text, all_tenants=Boolean, operator=Text, reason=Text, at=Double)
    _index("holds", "name", "at")
    _index("holds", "effect_key")
    _index("limit_totals", "name", "tenant")
    _index("locks", "effect_key")


def _table(table: str, key_length: int, /, **columns: Any) -> None:
    """The first columns are its primary key."""
    defaults: dict[str, Any] = {"tenant": "", "all_tenants": false()}
    op.create_table(
        f"surecall_{table}",
        *(
            Column(name, kind, primary_key=place < key_length, nullable=False, server_default=defaults.get(name))
            for place, (name, kind) in enumerate(columns.items())
        ),
    )


def _index(table: str, *columns: str) -> None:
    op.create_index(f"surecall_{table}_by_{columns[0]}", f"surecall_{table}", list(columns))
