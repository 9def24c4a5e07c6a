"""The store as one tenant sees it. The console and the commands reach the store only through this."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sqlalchemy import (
    Alias,
    ColumnElement,
    CompoundSelect,
    Connection,
    Delete,
    FromClause,
    Insert,
    Join,
    Select,
    Table,
    Update,
    event,
    select,
)
from sqlalchemy.sql.visitors import replacement_traverse

from surecall.store import tables
from surecall.store.database import Store
from surecall.store.statements import TENANT

P = ParamSpec("P")
T = TypeVar("T")

# A table with no `tenant` column belongs to the tenant of the row that one of these columns names.
_OWNERS = {"run_id": tables.runs, "account": tables.accounts}
EVERY_TENANT = "every_tenant"  # the execution option of a statement whose rows nobody is shown, or are no tenant's


class Unscoped(Exception):
    """A statement cannot be restricted to one tenant, so it was not run."""


@dataclass(frozen=True)
class TenantStore:
    """Adds the tenant's condition to every SELECT, UPDATE and DELETE, so that a query cannot forget it."""

    _store: Store
    tenant: str | None  # "" is the default tenant, and None is all of them

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, tenant: str | None, url: str | None = None) -> AsyncIterator[Self]:
        async with Store(url) as store:
            yield cls(store, tenant)

    @property
    def location(self) -> str:
        return self._store.location

    def within(self, tenant: str) -> "TenantStore":
        if self.tenant not in (None, tenant):
            raise Unscoped("one tenant's store does not lead to another's")
        return TenantStore(self._store, tenant)

    async def read(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._store.read(lambda connection: work(self._scope(connection), *args, **kwargs))

    async def read_shared(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """For what belongs to no tenant, such as an agent's releases."""
        return await self._store.read(work, *args, **kwargs)

    async def write(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._store.write(lambda connection: work(self._scope(connection), *args, **kwargs))

    async def wipe_deleted(self) -> None:
        await self._store.wipe_deleted()

    def _scope(self, connection: Connection) -> Connection:
        """Restricts a connection to the tenant.

        A `Connection` lasts for one transaction, and so does the restriction.
        """
        if (tenant := self.tenant) is None:
            return connection

        @event.listens_for(connection, "before_execute", retval=True)
        def restrict(_: Connection, statement: Any, many: Any, values: Any, options: Any) -> tuple[Any, Any, Any]:
            return statement if options.get(EVERY_TENANT) else _restricted(statement, tenant), many, values

        return connection.execution_options(**{TENANT: tenant})


def tenant_of(connection: Connection) -> str:
    """The tenant that a transaction is held to, or else the default one."""
    return str(connection.get_execution_options().get(TENANT, ""))


def _restricted(statement: Any, tenant: str) -> Any:
    def nested(element: Any, **kw: Any) -> Any:
        return _restricted(element, tenant) if isinstance(element, Select) and element is not statement else None

    if not isinstance(statement, Select | CompoundSelect | Insert | Update | Delete):
        raise Unscoped("SQL that is given as text cannot be held to a tenant")
    inner: Any = replacement_traverse(statement, {}, nested)
    if isinstance(inner, CompoundSelect | Insert):
        return inner
    sources = inner.get_final_froms() if isinstance(inner, Select) else [inner.table]
    return inner.where(*(_belongs(table, tenant) for source in sources for table in _tables(source)))


def _tables(source: FromClause) -> Iterator[FromClause]:
    """Yields the tables that a FROM clause reads. A subquery is skipped, since it gets its own conditions."""
    if isinstance(source, Join):
        yield from (*_tables(source.left), *_tables(source.right))
    elif isinstance(source, Table | Alias):
        yield source


def _belongs(table: FromClause, tenant: str) -> ColumnElement[bool]:
    if "tenant" in table.c:
        # IS TRUE hides it from the planner: SQLite would take a tenant's index over a narrower one.
        return (table.c.tenant == tenant).is_(True)
    for column, owners in _OWNERS.items():
        if column in table.c:
            owner = owners.alias()
            return select(owner.c.id).where(owner.c.id == table.c[column], owner.c.tenant == tenant).exists()
    raise Unscoped(f"the rows of {table.description} belong to no tenant")
