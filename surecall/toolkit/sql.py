"""run_sql."""

import math
import sqlite3
import time
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, cast

import sqlalchemy as sa
from pydantic import Field, SecretStr, field_validator
from sqlalchemy.exc import DBAPIError

from surecall._utils.extras import needs_extra
from surecall.protocol.errors import ToolError
from surecall.toolkit.database import WAIT_SECONDS, Database, DatabaseUrl, error_code
from surecall.toolkit.section import Section, Several, requests
from surecall.tools.declaration import Tool, tool

DIALECTS = {"sqlite": "sqlite", "postgresql": "postgres"}  # SQLAlchemy's names, and sqlglot's
MAX_VALUE_CHARACTERS = 2_000
MAX_SQLITE_VALUE_BYTES = 10_000_000
_OUT_OF_TIME = ("SQLITE_INTERRUPT", "57014")


class Sql(Section):
    """A database that staff may query freely."""

    url: DatabaseUrl
    tables: Several[str] = Field(min_length=1)
    about: str = ""  # for the model: the tables' columns and what they mean
    max_rows: int = Field(default=1000, gt=0)
    timeout: float = Field(default=10, gt=0)

    @field_validator("url")
    @classmethod
    def _can_be_held_read_only(cls, url: SecretStr) -> SecretStr:
        if sa.make_url(url.get_secret_value()).get_backend_name() not in DIALECTS:
            raise ValueError("run_sql works on SQLite and PostgreSQL")
        return url


def sql_tool(settings: Sql, roles: Sequence[str]) -> Tool[..., Any]:
    with needs_extra("sql", "run_sql"):
        from surecall.toolkit.sql_guard import checked

    database = Database(settings.url, "ro")
    dialect, tables = DIALECTS[database.kind], settings.about or ", ".join(settings.tables)

    def allowed(query: str) -> None:
        checked(query, dialect, settings.tables)

    @tool(
        effect="read",
        # The database's own limit must expire first, because that error is not retried.
        timeout=settings.timeout + 3 * WAIT_SECONDS,
        roles=roles,
        validate=allowed,
        trusted=False,  # rows hold anyone's text, and SELECT 'a' || 'b' spells any value
        max_items=20,
        examples=requests(
            "Run this SQL query: SELECT * FROM a table",
            "Which customers spent the most? Rank the top five, biggest first",
            "Break it down by status, grouped per city",
            "How many users are in the database?",
            "执行这条SQL语句，查询数据库的表",
            "消费最多的前五名客户排行",
            "按状态、城市分组统计，一共有多少用户",
        ),
    )
    def run_sql(query: Annotated[str, f"One {database.kind} SELECT. Tables: {tables}"]) -> dict[str, Any]:
        """Run one SQL SELECT. Use when the user gives SQL, or for rankings and groupings that no other tool gives."""
        limited = f"SELECT * FROM ({checked(query, dialect, settings.tables)}) AS result LIMIT {settings.max_rows + 1}"
        with database.transaction() as connection:
            _restrain(connection, settings.timeout)
            try:
                result = connection.exec_driver_sql(limited, execution_options={"no_parameters": True})
                columns = _distinct(list(result.keys()))
                rows = [dict(zip(columns, map(_plain, row), strict=True)) for row in result]
            except DBAPIError as error:
                if error_code(error) in _OUT_OF_TIME:
                    raise ToolError(f"The query was stopped after {settings.timeout:g} s. Ask for less.") from None
                if error_code(error) == "42703" or "no such column" in database.cause(error):
                    raise ToolError(f"{database.cause(error)}. There are: {_columns(connection, settings)}") from None
                raise
        if len(rows) > settings.max_rows:
            note = f"Cut: the query has more than these {settings.max_rows:,} rows. Count or add up in SQL instead."
            return {"note": note, "rows": rows[:-1]}
        return {"rows": rows} if rows else {"note": "The query found no rows.", "rows": []}

    return run_sql


def _restrain(connection: sa.Connection, seconds: float) -> None:
    """Has the database itself refuse writes and enforce the timeout. A SQLite file is already opened read-only."""
    if connection.dialect.name == "sqlite":
        driver, deadline = cast(sqlite3.Connection, connection.connection.driver_connection), time.monotonic() + seconds
        driver.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
        driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_SQLITE_VALUE_BYTES)
    else:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {math.ceil(seconds * 1000)}")
        connection.exec_driver_sql("SET LOCAL standard_conforming_strings = on")  # as the parser reads strings


def _columns(connection: sa.Connection, settings: Sql) -> str:
    connection.rollback()
    found = {table: connection.exec_driver_sql(f"SELECT * FROM {table} LIMIT 0").keys() for table in settings.tables}
    return ", ".join(f"{table}({', '.join(columns)})" for table, columns in found.items())


def _distinct(names: list[str]) -> list[str]:
    return [f"{name}:{place}" if name in names[:place] else name for place, name in enumerate(names)]


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(f"{value:.15g}")  # as SQLite's shell prints it: 0.3, not 0.30000000000000004
    if isinstance(value, bytes | memoryview):
        return f"({len(value)} bytes)"
    text = format(value, "f") if isinstance(value, Decimal) else str(value)
    return text if len(text) <= MAX_VALUE_CHARACTERS else f"{text[:MAX_VALUE_CHARACTERS]}… (cut)"
