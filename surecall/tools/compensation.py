"""A write's undo, as a tool of its own: the same parameters, roles, lock, ledger and audit."""

import copy
import dataclasses
from typing import Any

from pydantic import TypeAdapter

from surecall.tools.declaration import AnyTool, bind_hook
from surecall.tools.options import Undo


def undo_tool(write: AnyTool) -> AnyTool:
    undo = write.policy.undo
    assert isinstance(undo, Undo)
    changes: dict[str, Any] = {} if undo.needs_approval else {"effect": "write", "approval": None}
    tool = copy.copy(write)
    tool.name = f"{write.name}.undo"  # no declared name has a dot
    tool.policy = dataclasses.replace(
        write.policy,
        idempotent=undo.idempotent,
        repeatable=False,
        validate=None,
        check=None,
        settles_after=None,
        undo=None,
        key=None,
        limits=(),
        preview=None,
        **changes,
    )
    tool.bind = lambda ctx, values: bind_hook(undo.function, ctx, values)
    tool.returns = TypeAdapter(Any)
    return tool
