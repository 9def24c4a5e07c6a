"""Chat accounts that are linked to the console's, and the cards and notifiers that follow a call to its end."""

from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Double, Integer, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "surecall_links",
        Column("account", Text, primary_key=True),
        Column("service", Text, primary_key=True),
        Column("member", Text, nullable=False),
    )
    op.create_index("surecall_links_by_member", "surecall_links", ["member"])
    texts = ("call_id", "run_id", "digest", "service", "place", "language", "notice", "posted_as", "shown", "queued")
    kinds: dict[str, Any] = {
        **dict.fromkeys((*texts, "problem"), Text),
        **dict.fromkeys(("notifier", "changes", "failures"), Integer),
        **dict.fromkeys(("at", "due_at", "not_before"), Double),
        "is_replaced": Boolean,
    }
    columns: list[Column[Any]] = [Column(name, kind, nullable=False) for name, kind in kinds.items()]
    op.create_table("surecall_followers", Column("id", Text, primary_key=True), *columns)
    for index in (["call_id"], ["run_id"], ["service", "due_at"]):
        op.create_index(f"surecall_followers_by_{index[0]}", "surecall_followers", index)
