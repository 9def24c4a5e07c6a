"""Tenants, business operations and waits. All that was stored before belongs to the default tenant."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, false
from sqlalchemy.dialects.postgresql import TSVECTOR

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
    _add_waits()
    _add_search()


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


def _add_search() -> None:
    op.add_column("surecall_runs", Column("is_indexed", Boolean, nullable=False, server_default=false()))
    position, terms = BigInteger().with_variant(Integer, "sqlite"), Text().with_variant(TSVECTOR, "postgresql")
    _table("search", 1, position=position, root_id=Text, terms=terms, tenant=Text)
    names = {"call_id": Text, "root_id": Text, "agent": Text, "tool": Text, "outcome": Text}
    _table("calls", 1, **names, is_write=Boolean, is_direct=Boolean, seconds=Double, at=Double, tenant=Text)
    _index("runs", "is_indexed", "started_at")
    _index("search", "root_id")
    _index("calls", "root_id")
    _index("calls", "at")
    index = "surecall_search_text"
    if op.get_bind().dialect.name != "sqlite":
        op.execute(f"CREATE INDEX {index} ON surecall_search USING gin (terms) WITH (fastupdate = off)")
        return
    options = "content=surecall_search, content_rowid=position, detail=none, columnsize=0, tokenize=ascii"
    op.execute(f"CREATE VIRTUAL TABLE {index} USING fts5(terms, {options})")
    add = f"INSERT INTO {index} (rowid, terms) VALUES (new.position, new.terms);"
    drop = f"INSERT INTO {index} ({index}, rowid, terms) VALUES ('delete', old.position, old.terms);"
    for change, steps in (("insert", add), ("delete", drop), ("update", drop + add)):
        op.execute(f"CREATE TRIGGER {index}_{change} AFTER {change} ON surecall_search BEGIN {steps} END")


def _add_waits() -> None:
    op.add_column("surecall_pending", Column("wait", Text, nullable=False, server_default=""))
    for column in ("resumed_as", "resumed_run"):
        op.add_column("surecall_runs", Column(column, Text, nullable=False, server_default=""))
    names = dict.fromkeys(("id", "key", "claim", "reference", "root_id", "agent", "workflow_id", "request"), Text)
    _table("deferrals", 1, **names, at=Double, until=Double, result=Text, tenant=Text)
    _table("completions", 2, reference=Text, tenant=Text, body=Text, at=Double)
    _index("runs", "resumed_as")
    _index("deferrals", "reference", "tenant")
    _index("deferrals", "key")
    _index("deferrals", "root_id")
    _index("completions", "at")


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
