import contextlib
import socket
from datetime import date
from types import SimpleNamespace
from typing import get_args

import sqlalchemy as sa

from surecall import ToolContext
from surecall.toolkit.shop import ToolName
from surecall.tools.ops import Toolkit

STAFF = ToolContext(user="li", roles=("ops",))
TODAY = date(2026, 3, 15)
SHOP_TOOLS = get_args(ToolName)


def tools(**sections):
    return SimpleNamespace(**{tool.name: tool for tool in Toolkit(**sections).tools()})


def shop_tools(url, **settings):
    return tools(shop={"url": url, "tools": SHOP_TOOLS, **settings})


def execute(url, *statements):
    """Returns the first value that the last statement gives."""
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        return result.scalar() if result.returns_rows else None


@contextlib.contextmanager
def closed_port():
    """A port of the test's own, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
