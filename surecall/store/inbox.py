"""What one person has been asked."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints
from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    Select,
    Table,
    func,
    or_,
    select,
    tuple_,
    type_coerce,
    union,
)

from surecall._utils.text import dumps, fold
from surecall.protocol.payloads import Waiting
from surecall.store.accounts import Person
from surecall.store.audit import records
from surecall.store.call_records import CallRecords
from surecall.store.recipients import FORMERLY, of_roles, of_user
from surecall.store.tables import Label, pending, recipients, runs
from surecall.store.timeline import calls_in

Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=256)]

PAGE = 25
MOST_COUNTED = 200
CURSOR = r"^(\d{1,12}(\.\d{1,20})?-\w{1,64})?$"
_MEMBER = runs.alias("member")
_ROOTS = select(_MEMBER.c.root_id).join_from(recipients, _MEMBER, _MEMBER.c.id == recipients.c.run_id)


@dataclass(frozen=True)
class Page:
    calls: list[Waiting]
    next: str | None


class Filters(BaseModel):
    agent: Text = ""
    tool: Text = ""
    user: Text = ""


EVERYTHING = Filters()


def page(connection: Connection, person: Person, after: str = "", only: Filters = EVERYTHING) -> Page:
    """Lists a person's calls, oldest first. Each of their roles costs one short index scan, however many calls wait."""
    found = connection.execute(_walks(person, only, PAGE + 1, after).order_by("asked_at", "call_id")).all()
    shown = [row.call_id for row in found[:PAGE]]
    bodies = connection.execute(select(pending.c.body).where(pending.c.call_id.in_(shown))).scalars()
    calls = sorted((Waiting(**body) for body in bodies), key=lambda call: shown.index(call.call_id))
    return Page(calls, "{!r}-{}".format(*found[PAGE - 1]) if len(found) > PAGE else None)


def count(connection: Connection, person: Person, only: Filters = EVERYTHING) -> int:
    """Counts a person's calls, and stops at one more than `MOST_COUNTED`."""
    found = _walks(person, only, MOST_COUNTED + 1).subquery()
    return connection.execute(select(func.count()).select_from(found)).scalar_one()


def _walks(person: Person, only: Filters, limit: int, after: str = "") -> CompoundSelect[Any]:
    place = (recipients.c.asked_at, recipients.c.call_id)
    waiting = select(*place).where(recipients.c.waits, recipients.c.barred != fold(person.name))
    waiting = waiting.where(*_by_index(recipients, person))
    if only != EVERYTHING:
        waiting = waiting.join(pending, pending.c.call_id == recipients.c.call_id).where(*_conditions(only))
    if after:
        moment, _, call_id = after.partition("-")
        waiting = waiting.where(tuple_(*place) > (float(moment), call_id))
    walks = (waiting.where(each).order_by(*place).limit(limit).subquery().select() for each in _recipients(person))
    return union(*walks).limit(limit)


def _conditions(only: Filters) -> Iterator[ColumnElement[bool]]:
    if only.agent:
        yield func.lower(pending.c.agent) == func.lower(type_coerce(only.agent, Label))
    if only.user:
        spellings = (recipients.c.barred == fold(only.user), recipients.c.recipient == of_user(only.user))
        yield or_(pending.c.user == only.user, *spellings)
    if only.tool:  # PostgreSQL's JSON functions refuse a body that holds a NUL
        body = type_coerce(pending.c.body, Label)
        yield body.icontains(f',"tool":{dumps(only.tool)},"arguments":', autoescape=True)


def records_of_call(connection: Connection, run_id: str, call_id: str) -> CallRecords | None:
    return next(iter(calls_in(records(connection, run_id, call_id=call_id))), None)


def run_of_call(connection: Connection, call_id: str) -> str | None:
    """Finds the run that made a call, even after the call has stopped waiting."""
    return connection.execute(select(recipients.c.run_id).where(recipients.c.call_id == call_id).limit(1)).scalar()


def of_run(connection: Connection, run_id: str, kinds: Collection[str] = ()) -> list[Waiting]:
    query = select(pending.c.body).where(pending.c.run_id == run_id, *([pending.c.wait.in_(kinds)] if kinds else []))
    return [Waiting(**body) for body in connection.execute(query).scalars()]


def was_asked(connection: Connection, person: Person, root_id: str) -> bool:
    # IS TRUE keeps the planner off the recipient's index.
    asked = _ROOTS.where(_MEMBER.c.root_id == root_id, or_(*_recipients(person)).is_(True))
    return connection.execute(asked.limit(1)).first() is not None


def roots_asked(person: Person) -> Select[str]:
    """The top-level runs in which this person was asked about a call."""
    return _ROOTS.where(or_(*_recipients(person)))


def _by_index(table: Table, person: Person) -> list[ColumnElement[bool]]:
    """Adds a condition that lets a list use the tenant's index. It is `TenantStore` that keeps other tenants out."""
    return [] if person.all_tenants else [table.c.tenant == person.tenant]


def _recipients(person: Person) -> list[ColumnElement[bool]]:
    """A role counts in each tenant that the person can see, and their name only in their own."""
    by_name = (recipients.c.recipient == of_user(person.name)) & (recipients.c.tenant == person.tenant)
    return [by_name, *(recipients.c.recipient == recipient for recipient in of_roles(person.roles))]


def executions(connection: Connection, after: str, limit: int) -> dict[str, str]:
    """The workflow id of each execution in which a call waits, in the order of their run ids."""
    query = select(pending.c.execution, pending.c.workflow_id).where(pending.c.execution > after)
    return {row.execution: row.workflow_id for row in connection.execute(query.order_by("execution").limit(limit))}


def set_listed(connection: Connection, executions: Collection[str], listed: bool) -> None:
    """Hides calls from every inbox, or shows them again. Nothing is deleted."""
    calls = select(pending.c.call_id).where(pending.c.execution.in_(executions))
    which = (recipients.c.call_id.in_(calls), recipients.c.waits != listed, recipients.c.asked_at != FORMERLY)
    connection.execute(recipients.update().where(*which).values(waits=listed))


def carry_over(connection: Connection, call_ids: Collection[str], execution: str, successor: str) -> None:
    which = (pending.c.execution == execution, pending.c.call_id.in_(call_ids))
    connection.execute(pending.update().where(*which).values(execution=successor))
