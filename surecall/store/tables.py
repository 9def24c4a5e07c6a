"""The store's tables. A change here needs a migration in `migrations/versions`, and a new `REVISION`."""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
)
from sqlalchemy.dialects.postgresql import TSVECTOR

from surecall._utils.text import dumps, encodable

REVISION = "0009"
VERSION_TABLE = "surecall_version"


class Label(TypeDecorator[str]):
    """Text that can be filtered by. PostgreSQL refuses NUL, so that is stored as its visible symbol."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else encodable(value).replace("\0", "␀")


class Json(TypeDecorator[Any]):
    """Any JSON value, kept exactly. PostgreSQL's own JSON types refuse `\\u0000`."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return dumps(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


metadata = MetaData()


_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("tenant", "wait", "resumed_as", "resumed_run", "closed_by", "subject", "refresh_token"), ""),
    **dict.fromkeys(("all_tenants", "is_indexed", "is_undone", "is_contradicted"), false()),
    "context": "{}",
    **dict.fromkeys(("applied", "roles_until", "renew_at"), "0"),
    "purpose": "person",
}


def _table(name: str, /, *key: str, indexes: tuple[tuple[str, ...], ...] = (), **columns: Any) -> Table:
    return Table(
        f"surecall_{name}",
        metadata,
        *(
            Column(column, kind, primary_key=column in key, nullable=False, server_default=_DEFAULTS.get(column))
            for column, kind in columns.items()
        ),
        *(Index(f"surecall_{name}_by_{index[0]}", *index) for index in indexes),
    )


# Times are seconds since 1970. A run's `id` is the run id of its workflow's first execution.
runs = _table(
    "runs",
    "id",
    indexes=(
        ("workflow_id", "started_at"),
        ("resumed_as",),
        ("root_id",),
        ("started_at",),
        ("tenant", "started_at"),
        ("is_indexed", "started_at"),
    ),
    id=Text,
    root_id=Text,  # the run at the top of a hierarchy; its own id if there is none
    workflow_id=Label,
    agent=Text,
    user=Label,
    roles=Json,
    request=Label,  # the start of the first message
    salt=Text,  # keeps secret arguments from being guessed from their digest
    status=Text,  # open, completed, limit_reached, cancelled or failed
    started_at=Double,
    ended_at=Double,  # 0 while open
    audit_length=Integer,
    audit_hash=Text,
    tenant=Label,
    context=Json,  # the request's, for an undo to inherit
    resumed_as=Label,  # the workflow id of its latest resume,
    resumed_run=Text,  # and that one's first Temporal run id
    closed_by=Text,  # the Temporal run id that recorded its end
    is_undone=Boolean,  # an undo has begun, so it cannot be resumed
    is_indexed=Boolean,  # `search` and `calls` have all of its audit
)

# The transcript. An entry is one model step: the messages that were new to it, and its reply.
entries = _table(
    "entries", "id", indexes=(("run_id", "depth"),), id=Text, run_id=Text, parent_id=Text, depth=Integer, body=Json
)

messages = _table(
    "messages",
    "id",
    indexes=(("root_id", "at"), ("at",)),
    id=Text,  # also the handle of a result
    run_id=Text,
    root_id=Text,
    agent=Text,
    role=Text,  # user or tool
    call_id=Text,
    tool=Label,
    arguments=Json,
    outcome=Text,
    text=Json,
    note=Json,  # what the runtime adds for the model; it grounds nothing
    trusted=Boolean,
    duration=Double,
    at=Double,
)

# Whole results, and arguments that are too large for Temporal's history or hold secrets.
artifacts = _table("artifacts", "id", indexes=(("run_id",),), id=Text, run_id=Text, body=LargeBinary)

# The ledger. `body` is the write, and `ledger.row_of` makes the other columns from it.
writes = _table(
    "writes",
    "id",
    indexes=(
        ("root_id", "intent"),
        ("state", "root_id"),
        ("fingerprint", "settled_at"),
        ("call_id",),
        ("due_at",),
        ("started_at", "id"),
    ),
    id=Text,
    intent=Text,
    fingerprint=Text,
    call_id=Text,
    tool=Label,
    run_id=Text,
    root_id=Text,
    tenant=Label,
    user=Label,
    agent=Text,
    state=Text,
    has_caller=Boolean,
    started_at=Double,
    settled_at=Double,
    expires_at=Double,
    due_at=Double,
    body=Text,
)

# What each write has reserved. These outlive their runs, so they name no value and no person.
reservations = _table(
    "reservations",
    "resource",
    "write_id",
    indexes=(("resource", "at"),),
    resource=Text,
    write_id=Text,
    amount=Text,  # decimal
    at=Double,  # when the write happened; far in the future until that is known
    tenant=Label,
)

# A running total for each scope of a limit, so that a write need not add up the reservations.
limit_totals = _table(
    "limit_totals",
    "scope",
    indexes=(("name", "tenant"),),
    scope=Text,
    since=Double,
    total=Text,  # of the reservations after `since`
    name=Label,
    per=Json,
    most=Text,  # this and the window are as the latest write gave them, for operators to read
    within=Double,  # 0 for no window
    tenant=Label,
)

# Each run's history names the store that it was opened in. See `behind.py`.
identity = _table("identity", "id", id=Text)
# Temporal may still have the histories of these, and they must not be taken for lost.
pruned_runs = _table("pruned_runs", "id", id=Text, agent=Text, tenant=Label)

# A batch, and its items: see `batches.py`.
batches = _table("batches", "id", indexes=(("run_id",),), id=Text, run_id=Text, body=Text, tenant=Label)
batch_items = _table(
    "batch_items",
    "batch_id",
    "number",
    indexes=(("stage", "batch_id", "rank", "number"), ("run_id",)),
    batch_id=Text,
    number=Integer,
    run_id=Text,
    stage=Text,
    rank=Integer,
    write_id=Text,
    digest=Text,
    approval=Text,
    outcome=Text,
    flag=Text,
    size=Double,
    shown=Label,
    body=Text,
    tenant=Label,
)

freed_keys = _table(
    "freed_keys", "name", "at", name=Text, at=Double, call_id=Text, operator=Label, reason=Label, tenant=Label
)

# A call that returned `Deferred`, and the completions, which may come first.
deferrals = _table(
    "deferrals",
    "id",
    indexes=(("reference", "tenant"), ("key",), ("root_id",)),
    id=Text,
    key=Text,  # the id of the write, or of the call if it is a read
    attempt=Text,
    reference=Label,
    root_id=Text,
    agent=Text,
    workflow_id=Label,
    at=Double,
    until=Double,
    applied=Integer,  # how many completions its write has been given
    tenant=Label,
)
completions = _table(
    "completions",
    "reference",
    "tenant",
    indexes=(("at",),),
    reference=Label,
    tenant=Label,
    body=Json,
    at=Double,
    is_contradicted=Boolean,
)

pauses = _table(
    "pauses",
    "agent",
    "tool",
    "tenant",
    "all_tenants",
    agent=Label,
    tool=Label,  # empty for all
    tenant=Label,
    all_tenants=Boolean,
    operator=Label,
    reason=Label,
    at=Double,
)

# Each `body` of a release is its description. These belong to no tenant.
releases = _table("releases", "id", id=Text, agent=Text, first_seen=Double, body=Json)
workers = _table("workers", "id", id=Text, agent=Text, identity=Label, release=Text, absent=Json, seen_at=Double)
current_releases = _table("current_releases", "agent", agent=Text, number=Integer, body=Json)

journal = _table(
    "journal",
    "run_id",
    "seq",
    run_id=Text,
    seq=Integer,  # the number of the row's last record
    at=Double,
    data=Text,  # JSON, hashed as it stands
    words=Text,
    words_digest=Text,
    once=Text,
    hash=Text,
)

pending = _table(
    "pending",
    "call_id",
    indexes=(("asked_at",), ("run_id",), ("execution",)),
    call_id=Text,
    run_id=Text,
    workflow_id=Label,
    agent=Text,
    user=Label,
    execution=Text,  # the Temporal run id in which it was last known to wait; empty if its call has ended
    asked_at=Double,
    body=Json,
    tenant=Label,
    wait=Text,  # its kind
)

# Whom each call was put to. A row outlives the wait, since it also lets those people read the run.
recipients = _table(
    "recipients",
    "call_id",
    "recipient",
    indexes=(
        ("recipient", "waits", "asked_at", "call_id", "barred"),
        ("tenant", "recipient", "waits", "asked_at", "call_id", "barred"),
        ("run_id",),
    ),
    call_id=Text,
    recipient=Label,  # role:NAME or user:NAME, folded
    barred=Label,  # the one member who may not decide: the person who started the run
    run_id=Text,
    waits=Boolean,
    asked_at=Double,
    tenant=Label,
)

# Readers derive these two from the audit: see `indexing.py`. The migration puts the text index on `terms`.
TEXT_INDEX = "surecall_search_text"
search = _table(
    "search",
    "position",
    indexes=(("root_id",),),
    position=BigInteger().with_variant(Integer, "sqlite"),  # the run's start, in microseconds
    root_id=Text,
    terms=Text().with_variant(TSVECTOR, "postgresql"),
    tenant=Label,
)

calls = _table(
    "calls",
    "call_id",
    indexes=(("root_id",), ("at",)),
    call_id=Text,
    root_id=Text,
    agent=Text,
    tool=Label,
    run_id=Text,
    outcome=Text,  # as it is known now. Empty for a write that has not ended
    state=Text,  # empty for a write that another stands for: a later one that made it good, or the one that it undid
    is_write=Boolean,
    is_direct=Boolean,  # code made it, and no model
    seconds=Double,  # negative if it has no timing
    at=Double,
    tenant=Label,
)

accounts = _table(
    "accounts",
    "id",
    id=Label,
    name=Label,
    roles=Json,
    tenant=Label,
    all_tenants=Boolean,
    subject=Label,  # who it is to the OpenID provider. If this is empty, the columns after it are not used
    refresh_token=Text,  # encrypted
    roles_until=Double,
    renew_at=Double,
)

tokens = _table(
    "tokens",
    "hash",
    indexes=(("account",),),
    hash=Text,
    id=Text,  # a browser's session has the id of the token that opened it
    is_session=Boolean,
    account=Label,
    created_at=Double,
    expires_at=Double,  # 0 for never
    purpose=Text,
)

# Who an account is in a chat service.
links = _table("links", "account", "service", indexes=(("member",),), account=Label, service=Text, member=Label)

# The columns are those of `Follower` in `followers.py`.
followers = _table(
    "followers",
    "id",
    indexes=(("call_id",), ("run_id",), ("service", "due_at")),
    **dict.fromkeys(("id", "call_id", "run_id", "digest", "service", "language", "notice", "shown"), Text),
    **dict.fromkeys(("place", "posted_as", "problem"), Label),
    **dict.fromkeys(("notifier", "changes", "failures"), Integer),
    **dict.fromkeys(("at", "due_at", "not_before"), Double),
    queued=Json,
    is_replaced=Boolean,
)

rate_apis = _table("rate_apis", "api", api=Label, held_until=Double, last_turn=Double)
rate_slots = _table("rate_slots", "id", indexes=(("api", "at"),), id=Text, api=Label, at=Double)
rate_leases = _table("rate_leases", "id", id=Text, api=Label, until=Double)

# An answer's text as it comes, for clients that follow a run.
drafts = _table("drafts", "run_id", "at", "attempt", run_id=Text, at=Double, attempt=Text, text=Json)
