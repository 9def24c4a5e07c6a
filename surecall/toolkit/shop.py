"""A shop's database, under the team's own table and column names."""

import json
import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from pydantic import Field, field_validator
from sqlalchemy.exc import NoSuchTableError

from surecall.guards.parameter_guards import Grounded
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import ToolError
from surecall.toolkit.database import Database, DatabaseUrl
from surecall.toolkit.section import Section, Several

COLUMNS = {
    "orders": ("id", "user_id", "amount", "status", "created_at"),
    "users": ("id", "name", "email", "role", "deleted_at"),
    "shipments": ("order_id", "carrier", "tracking_no", "status"),
    "refunds": ("id", "order_id", "amount", "created_at"),
}
MAX_LISTED = 10_000
MAX_LABEL_CHARACTERS = 60
CENT = Decimal("0.01")
_PARTS = 10_000  # money is added up in whole ten-thousandths, since SQLite has only floats

ToolName = Literal["query_orders", "query_order", "list_orders", "find_user", "refund_order", "delete_user"]
OrderId = Annotated[str, "The order's id, as the user or a tool gave it.", Field(pattern=r"^ORD[0-9]+$"), Grounded()]
Condition = sa.ColumnElement[bool]


class Shop(Section):
    """The database of orders and users."""

    url: DatabaseUrl
    tools: Several[ToolName] = ("query_orders", "query_order", "list_orders", "find_user")
    names: dict[str, str] = Field(default_factory=dict)  # {"orders": "sales.t_order", "orders.amount": "total"}
    timezone: ZoneInfo = ZoneInfo("UTC")  # of stored times that name no zone
    cents: bool = False  # amounts are stored in hundredths
    currency: str = ""
    counted_statuses: Several[str] = ()  # of the orders that totals count; with none, all
    admin_roles: Several[str] = ("admin", "administrator", "true", "1")  # values of users.role
    large_refund: Decimal = Field(default=Decimal(1000), ge=0)  # above this, two approvers
    refund_approvers: Several[str] = Field(default=("finance",), min_length=1)

    @field_validator("names", mode="before")
    @classmethod
    def _from_json(cls, names: Any) -> Any:
        try:
            return json.loads(names) if isinstance(names, str) else names
        except ValueError:
            raise ValueError('write it as JSON, such as {"orders.amount": "total"}') from None

    @field_validator("names")
    @classmethod
    def _are_known(cls, names: dict[str, str]) -> dict[str, str]:
        known = [*COLUMNS, *(f"{table}.{column}" for table in COLUMNS for column in COLUMNS[table])]
        if unknown := sorted(names.keys() - known):
            raise ValueError(f"{unknown[0]} is none of {', '.join(known)}")
        return names


class Table:
    """One of the team's tables. `table["amount"]` is its column for that, whatever its name."""

    def __init__(self, connection: sa.Connection, name: str, names: dict[str, str]) -> None:
        self._name, self._names = name, names
        schema, _, own = names.get(name, name).rpartition(".")
        try:
            self.sql = sa.Table(own, sa.MetaData(), schema=schema or None, autoload_with=connection, resolve_fks=False)
        except NoSuchTableError:
            raise _misnamed(f"table {own}", name) from None
        self._columns = {column.name.lower(): column for column in self.sql.columns}

    def __getitem__(self, name: str) -> sa.Column[Any]:
        if not self.has(name):
            raise _misnamed(f"column {self.sql.name}.{self._own(name)}", f"{self._name}.{name}")
        return self._columns[self._own(name)]

    def has(self, name: str) -> bool:
        return self._own(name) in self._columns

    def _own(self, name: str) -> str:
        return self._names.get(f"{self._name}.{name}", name).lower()


def _misnamed(what: str, key: str) -> ToolError:
    return ToolError(f'The database has no {what}. An operator must name "{key}" in SURECALL_OPS_SHOP_NAMES.')


class ShopDatabase(Database):
    """What the shop's tools share: who sees what, and how money and time are stored."""

    def __init__(self, settings: Shop, staff_roles: Sequence[str]) -> None:
        super().__init__(settings.url, "rw")
        self.settings, self.staff_roles = settings, staff_roles
        self._stored_per_unit = 100 if settings.cents else 1

    def table(self, connection: sa.Connection, name: str) -> Table:
        return Table(connection, name, self.settings.names)

    def visible(self, orders: Table, ctx: ToolContext) -> Condition:
        """Matches the orders that the run may see: all for staff, and otherwise those of the run's user."""
        if {role.casefold() for role in ctx.roles} & {role.casefold() for role in self.staff_roles}:
            return sa.true()
        return has_id(orders["user_id"], ctx.user)

    def order(self, connection: sa.Connection, orders: Table, order_id: str, ctx: ToolContext) -> sa.Row[Any]:
        query = self.select_orders(orders).where(orders["id"] == order_id, self.visible(orders, ctx))
        if (row := connection.execute(query).first()) is None:
            raise ToolError(f"There is no order {order_id} that this user may see.")
        return row

    def select_orders(self, orders: Table) -> sa.Select[Any]:
        plain = [orders[name].label(name) for name in ("id", "user_id", "status")]
        created = sa.type_coerce(orders["created_at"], sa.types.NullType())  # as stored: `local_time` reads it
        return sa.select(*plain, self.parts(orders["amount"]).label("parts"), created.label("created_at"))

    def parts(self, amount: sa.Column[Any]) -> sa.ColumnElement[int]:
        """Converts an amount to a whole number, which any database adds up exactly. `money` converts it back."""
        return sa.cast(sa.func.round(sa.cast(amount, sa.Numeric(28, 4)) * _PARTS, 0), sa.BigInteger)

    def money(self, parts: int | Decimal | None) -> Decimal:
        exact = Decimal(parts or 0) / _PARTS / self._stored_per_unit
        return exact.quantize(CENT) if exact == exact.quantize(CENT) else exact

    def stored_money(self, amount: Decimal) -> sa.ColumnElement[Decimal]:
        return sa.literal(amount * self._stored_per_unit, sa.Numeric(28, 4))

    def with_currency(self, result: dict[str, Any]) -> dict[str, Any]:
        return result | {"currency": self.settings.currency} if self.settings.currency else result

    def stored_time(self, column: sa.Column[Any], moment: datetime) -> Any:
        if isinstance(column.type, sa.Integer):
            return int(moment.timestamp())
        if getattr(column.type, "timezone", False):
            return moment
        local = moment.astimezone(self.settings.timezone).replace(tzinfo=None, microsecond=0)
        return local if isinstance(column.type, sa.DateTime | sa.Date) else str(local)

    def local_time(self, stored: datetime | date | str | int | None, zone: ZoneInfo) -> str | None:
        if isinstance(stored, int):
            stored = datetime.fromtimestamp(stored, UTC)
        elif isinstance(stored, str) and len(stored) > len("YYYY-MM-DD"):
            stored = datetime.fromisoformat(stored)
        if not isinstance(stored, datetime):
            return None if stored is None else str(stored)
        return f"{stored.replace(tzinfo=stored.tzinfo or self.settings.timezone).astimezone(zone):%Y-%m-%d %H:%M}"

    def since(self, column: sa.Column[Any], day: date, zone: ZoneInfo) -> Condition:
        """Matches times from the start of `day` in `zone`. A stored date with no time of day is compared as it is."""
        midnight = datetime.combine(day, time(), zone)
        start = self.stored_time(column, midnight)
        if self.kind != "sqlite" or isinstance(column.type, sa.Integer):
            return column >= (day if isinstance(column.type, sa.Date) else start)
        text = sa.type_coerce(column, sa.String)  # SQLite keeps times as text, in several spellings
        return sa.case(
            (sa.func.length(text) == len("YYYY-MM-DD"), text >= str(day)),
            (
                text.like("%Z") | text.like("%:%+%") | text.like("%:%-%"),
                sa.func.datetime(text) >= str(midnight.astimezone(UTC).replace(tzinfo=None)),
            ),
            else_=sa.func.datetime(text) >= str(start),
        )

    def during(
        self, connection: sa.Connection, orders: Table, first: date | None, last: date | None, zone: ZoneInfo
    ) -> Condition:
        """Both days are included."""
        created = orders["created_at"]
        if self.kind == "sqlite" and not isinstance(created.type, sa.Integer):
            unreadable = sa.select(1).where(created.is_not(None), sa.func.date(created).is_(None))
            if connection.scalar(unreadable.limit(1)) is not None:  # such orders would be left out unnoticed
                raise ToolError(f"The column {created} holds times that are not written as YYYY-MM-DD HH:MM:SS.")
        return sa.and_(
            self.since(created, first, zone) if first else sa.true(),
            sa.not_(self.since(created, last + timedelta(days=1), zone)) if last else sa.true(),
        )


def has_id(column: sa.Column[Any], text: str) -> Condition:
    if not isinstance(column.type, sa.Integer):
        return sa.cast(column, sa.String) == text if text else sa.false()
    return column == sa.literal(int(text), sa.BigInteger) if re.fullmatch(r"[0-9]{1,18}", text) else sa.false()


def is_called(users: Table, who: str) -> Condition:
    """Matches users by a part of their name, or by their whole address or id."""
    who = who.strip()
    by_name = users["name"].icontains(who, autoescape=True) if who and not who.isdecimal() else sa.false()
    return by_name | (sa.func.lower(users["email"]) == who.lower()) | has_id(users["id"], who)


def sanitized(label: Any) -> Any:
    """Makes a name or a status safe for a trusted result.

    Outsiders write these, so they must not contain an address or an id.
    """
    if not isinstance(label, str):
        return label
    return re.sub(r"[\d@]", "*", unicodedata.normalize("NFKC", label))[:MAX_LABEL_CHARACTERS]


def listing(name: str, items: list[dict[str, Any]]) -> dict[str, Any]:
    """Builds a list for the model. `items` may have one item too many, which shows that there are more."""
    if not items:
        return {"note": f"No {name} were found.", name: []}
    if len(items) > MAX_LISTED:
        return {"note": f"There are more than these {MAX_LISTED:,} {name}. Ask for fewer.", name: items[:MAX_LISTED]}
    return {name: items}
