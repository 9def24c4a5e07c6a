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

REVISION = "0002"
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


# Defaults for the columns that were added later, since an older worker may still write rows without them.
_DEFAULTS: dict[str, Any] = {
    "tenant": "",
    "all_tenants": false(),
    "is_indexed": false(),
    "context": "{}",
    "alive_until": "0",
    "fingerprint": "",
    "holds": "null",
    "wait": "",
    "resumed_as": "",
    "resumed_run": "",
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

effects = _table(
    "effects",
    "key",
    indexes=(("intent",), ("root_id",), ("state", "root_id"), ("fingerprint", "recorded_at")),
    key=Text,
    intent=Text,  # a hash of the tool and its arguments, the same in every turn
    run_id=Text,
    root_id=Text,
    agent=Text,
    turn=Integer,
    call=Json,
    state=Text,
    token=Text,  # names the attempt that holds the claim
    fence=Text,  # names a call that has ended, so that its late attempts do not start
    attempts=Integer,
    claimed_at=Double,
    recorded_at=Double,
    record=Json,
    tenant=Label,
    alive_until=Double,  # a lease, which the worker renews while the tool runs
    fingerprint=Text,  # a hash of the tenant, the tool and its arguments, the same in every run
    holds=Json,  # the key and the amounts of limits that its claim takes
)

# A write's hold on a key, or on its share of a limit. Holds outlive their runs, so they name no value and no person.
holds = _table(
    "holds",
    "name",
    "effect_key",
    indexes=(("name", "at"), ("effect_key",)),
    name=Text,  # a hash
    effect_key=Text,
    amount=Text,  # decimal; empty for a key
    at=Double,  # when the write happened; far in the future until that is known
    run_id=Text,
    call_id=Text,
    tenant=Label,
)

# A running total for each scope of a limit, so that a claim need not add up the holds.
limit_totals = _table(
    "limit_totals",
    "scope",
    indexes=(("name", "tenant"),),
    scope=Text,
    since=Double,
    total=Text,  # of the holds after `since`
    name=Label,
    per=Json,
    most=Text,  # this and the window are as the latest claim gave them, for operators to read
    within=Double,  # 0 for no window
    tenant=Label,
)

freed_keys = _table(
    "freed_keys", "name", "at", name=Text, at=Double, call_id=Text, operator=Label, reason=Label, tenant=Label
)

locks = _table(
    "locks",
    "name",
    indexes=(("effect_key",),),
    name=Text,
    effect_key=Text,
    token=Text,  # names the attempt that took it
    until=Double,  # when it expires during the checks; after the claim, the ledger says if it is held
    tenant=Label,
)

# A call that returned `Deferred`, and the completions, which may come first.
deferrals = _table(
    "deferrals",
    "id",
    indexes=(("reference", "tenant"), ("key",), ("root_id",)),
    id=Text,
    key=Text,  # the call's ledger key, or for a read its id
    claim=Text,
    reference=Label,
    root_id=Text,
    agent=Text,
    workflow_id=Label,
    request=Json,  # the run and the call
    at=Double,
    until=Double,
    result=Json,  # null until a completion has been applied
    tenant=Label,
)
completions = _table(
    "completions", "reference", "tenant", indexes=(("at",),), reference=Label, tenant=Label, body=Json, at=Double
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

audit = _table(
    "audit",
    "run_id",
    "seq",
    run_id=Text,
    seq=Integer,
    at=Double,
    kind=Text,
    call_id=Text,
    tool=Label,
    data=Text,  # JSON, hashed as it stands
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
    execution=Text,  # the Temporal run id in which it was last known to wait
    asked_at=Double,
    body=Json,
    tenant=Label,
    wait=Text,  # its kind. Release 0.1 left it empty, and had only the kinds that take a decision
)

# Whom each call was put to. A row outlives the wait, since it also lets those people read the run.
audiences = _table(
    "audiences",
    "call_id",
    "audience",
    indexes=(
        ("audience", "waits", "asked_at", "call_id", "barred"),
        ("tenant", "audience", "waits", "asked_at", "call_id", "barred"),
        ("run_id",),
    ),
    call_id=Text,
    audience=Label,  # role:NAME or user:NAME, folded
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
    outcome=Text,
    is_write=Boolean,
    is_direct=Boolean,  # code made it, and no model
    seconds=Double,  # negative if it has no timing
    at=Double,
    tenant=Label,
)

accounts = _table("accounts", "id", id=Label, name=Label, roles=Json, tenant=Label, all_tenants=Boolean)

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
)

rate_apis = _table("rate_apis", "api", api=Label, held_until=Double, last_turn=Double)
rate_slots = _table("rate_slots", "id", indexes=(("api", "at"),), id=Text, api=Label, at=Double)
rate_leases = _table("rate_leases", "id", id=Text, api=Label, until=Double)

# An answer's text as it comes, for clients that follow a run.
drafts = _table("drafts", "run_id", "at", "attempt", run_id=Text, at=Double, attempt=Text, text=Json)
