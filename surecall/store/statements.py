"""The statements that every run sends. SQLAlchemy takes several times as long to run one as SQLite does."""

import functools
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, Delete, Insert, Select, TypeDecorator, Update, make_url
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

Values = Mapping[str, Any]
TENANT = "tenant"  # the execution option of a connection that is held to one

_DIALECTS = {
    "sqlite": sqlite.dialect(paramstyle="named"),
    "postgresql": make_url("postgresql+psycopg://").get_dialect()(),
}


class Result(NamedTuple):
    rows: Sequence[Any]
    changed: int


class Statement:
    """It is compiled once, and goes straight to the driver. So its rows hold the driver's values, with JSON as text.

    On a connection that is held to a tenant, it goes through SQLAlchemy, which adds the tenant's condition.
    """

    def __init__(self, statement: Select[*tuple[Any, ...]] | Insert | Update | Delete) -> None:
        self._statement = statement
        self._lists = [name for name, each in statement.compile().binds.items() if each.expanding and each.required]

    def rows(self, connection: Connection, **values: Any) -> Sequence[Any]:
        if TENANT in connection.get_execution_options():
            return connection.execute(self._statement, values).all()
        return list(map(self._row._make, self._send(connection, [values]).rows))

    def first(self, connection: Connection, **values: Any) -> Any:
        return next(iter(self.rows(connection, **values)), None)

    def value(self, connection: Connection, **values: Any) -> Any:
        return row[0] if (row := self.first(connection, **values)) else None

    def change(self, connection: Connection, *each: Values) -> int:
        """Runs once for each set of values. Returns the number of rows that it changed."""
        if not each:
            return 0
        if TENANT in connection.get_execution_options():
            return connection.execute(self._statement, each, execution_options={"preserve_rowcount": True}).rowcount
        return self._send(connection, each).changed

    @functools.cached_property
    def _row(self) -> Any:
        names = map(str, self._statement.exported_columns.keys())
        return namedtuple("Row", names, rename=True)

    def _send(self, connection: Connection, each: Sequence[Values]) -> Result:
        lengths = tuple([(name, len(each[0][name])) for name in self._lists])
        compiled = _compile(self._statement, connection.dialect.name, tuple(each[0]), lengths)
        return send(connection, compiled.sql, *map(compiled.parameters, each))


@dataclass(frozen=True)
class _Compiled:
    sql: str
    constants: Values
    encoders: Mapping[str, Callable[[Any], Any]]
    places: Mapping[str, Sequence[str]]  # of each list's items

    def parameters(self, values: Values) -> Values:
        parameters = {**self.constants, **values}
        for name, places in self.places.items():
            parameters.update(zip(places, parameters.pop(name), strict=True))
        for name, encode in self.encoders.items():
            parameters[name] = encode(parameters[name])
        return parameters


@functools.lru_cache(1000)
def _compile(statement: Any, dialect: str, names: tuple[str, ...], lengths: tuple[tuple[str, int], ...]) -> _Compiled:
    compiled: SQLCompiler = statement.compile(dialect=_DIALECTS[dialect], column_keys=names)
    expanded = compiled.construct_expanded_state(dict.fromkeys(names) | {name: [""] * n for name, n in lengths})
    places = expanded.parameter_expansion
    encoders = {
        place: functools.partial(each.type.process_bind_param, dialect=compiled.dialect)
        for each, name in compiled.bind_names.items()
        if isinstance(each.type, TypeDecorator)
        for place in places.get(name, [name])
    }
    constants = {name: value for name, value in expanded.parameters.items() if name not in names}
    return _Compiled(expanded.statement, constants, encoders, {name: places[name] for name, _ in lengths})


def send(connection: Connection, sql: str, *parameters: Any) -> Result:
    """It raises what SQLAlchemy would."""
    dialect, driver = connection.dialect, connection.connection.dbapi_connection
    assert driver is not None
    try:
        cursor = driver.cursor()
        cursor.executemany(sql, parameters) if len(parameters) > 1 else cursor.execute(sql, *parameters)
        return Result(cursor.fetchall() if cursor.description else (), cursor.rowcount)
    except dialect.loaded_dbapi.Error as error:
        if is_lost := dialect.is_disconnect(error, driver, None):
            connection.invalidate(error)
            connection.engine.dispose()  # the pool's other connections are as dead
        hidden = {"hide_parameters": True, "connection_invalidated": is_lost}
        raise DBAPIError.instance(sql, None, error, dialect.loaded_dbapi.Error, dialect=dialect, **hidden) from error
