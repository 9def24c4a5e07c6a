"""The names and defaults that stand in Temporal's history, as a set of lines that no Python rename changes."""

import functools
from typing import Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic_core import to_json

from surecall.activities.dispatch import _HANDLERS, call_tool
from surecall.earlier_releases import RENAMED
from surecall.protocol import errors, signals
from surecall.protocol.messages import RunCall
from surecall.protocol.reasons import Reason
from surecall.protocol.sessions import CallReply, SessionCall, SessionRequest
from surecall.protocol.signals import ChildPending
from surecall.workflows.served import WORKFLOWS
from surecall.workflows.state import Checkpoint

FAILURE_TYPES = (errors.MODEL_FAILED, errors.MISCONFIGURED, errors.RUN_FAILED, errors.BAD_REQUEST)


def history_names(known=None, *, as_before=False):
    """With the `known` lines of a release, it leaves out the kinds of result that the release did not have.

    `as_before` gives a field that was renamed its earlier name.
    """
    fields_of = functools.partial(_fields, as_before=as_before)
    lines = {f"workflow {each.__name__}" for each in WORKFLOWS} | {f"failure {each}" for each in FAILURE_TYPES}
    for constant, name in vars(signals).items():
        if constant.endswith(("_SIGNAL", "_QUERY", "_UPDATE")):
            lines.add(f"{constant.rpartition('_')[2].lower()} {name}")
    for name, (request, handler) in {**_HANDLERS, "TOOL": (RunCall, call_tool)}.items():
        lines |= set(fields_of(f"activity {name} input", request))
        path, returns = f"activity {name} output", get_type_hints(handler)["return"]
        for kind in get_args(returns) or [returns]:
            fields = set(fields_of(path, kind))
            required = {f"{path}.{key} is required" for key, field in kind.model_fields.items() if field.is_required()}
            if known is None or kind is returns or required & known:  # its required fields tell a kind from the others
                lines |= fields
    for path, kind in (("ToolSession input", SessionRequest), ("call input", SessionCall), ("call output", CallReply)):
        lines |= set(fields_of(f"session {path}", kind))
    lines |= set(fields_of("continue-as-new input", Checkpoint))
    return lines | set(fields_of(f"signal {signals.CHILD_PENDING_SIGNAL} input", ChildPending))


def _fields(path, annotation, as_before):
    yield path
    if get_origin(annotation) is Literal:
        yield from (f"{path} can be {value}" for value in get_args(annotation))
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation is not Reason:
        old_names = {new: old for old, new in RENAMED.get(annotation.__name__, {}).items()} if as_before else {}
        for name, field in annotation.model_fields.items():
            key = f"{path}.{old_names.get(name) or field.alias or name}"
            if field.is_required():
                yield f"{key} is required"
            elif not isinstance(default := field.get_default(call_default_factory=True), BaseModel):
                yield f"{key} defaults to {to_json(default).decode()}"
            yield from _fields(key, field.annotation, as_before)
    else:
        for inner in get_args(annotation):
            yield from _fields(path, inner, as_before)
