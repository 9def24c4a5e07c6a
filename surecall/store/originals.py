"""The results of MCP servers as they came, by call. They are artifacts of their run, and go when it does."""

import json
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from surecall._utils.text import dumps
from surecall.store.tables import artifacts

_PREFIX = "mcp_"


def put(connection: Connection, run_id: str, call_id: str, original: dict[str, Any]) -> None:
    connection.execute(delete(artifacts).where(artifacts.c.id == _PREFIX + call_id))
    connection.execute(insert(artifacts).values(id=_PREFIX + call_id, run_id=run_id, body=dumps(original).encode()))


def get(connection: Connection, call_id: str) -> dict[str, Any] | None:
    body = connection.execute(select(artifacts.c.body).where(artifacts.c.id == _PREFIX + call_id)).scalar()
    return None if body is None else dict(json.loads(body))
