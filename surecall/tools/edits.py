"""Turning an approver's edit, which may have masks and shortened values, into the real input."""

from typing import Any

from surecall import earlier_releases
from surecall._utils.text import same_json
from surecall.guards.secrets import MASK
from surecall.protocol.arguments import Arguments
from surecall.protocol.calls import Call
from surecall.tools.schema.json_schema import Schema
from surecall.tools.schema.masking import Masks, has_secrets

_ABSENT: Any = object()


def edited_input(call: Call, before: Arguments, edit: dict[str, Any], schema: Schema) -> dict[str, Any]:
    whole = {
        name: before.masked[name]
        if name in before.masked and _same(value, call.arguments.get(name, _ABSENT))
        else value
        for name, value in edit.items()
    }
    if call.first_release is not None:
        return dict(Masks(schema).reveal(earlier_releases.input_of_edit(whole, before.masked, before.input)))
    whole = _with_named_masks(whole, before.masked)
    changed = {name: value for name, value in whole.items() if not _same(value, before.masked.get(name, _ABSENT))}
    if before.masks or has_secrets(schema):
        changed = Masks(schema, before.masks).reveal(changed)
    return {name: changed[name] if name in changed else before.input[name] for name in whole}


def _same(first: Any, second: Any) -> bool:
    return first is not _ABSENT and second is not _ABSENT and same_json(first, second)


def _with_named_masks(edit: Any, shown: Any) -> Any:
    """Outside lists, the bare mask stands for the secret that the field held."""
    if isinstance(edit, dict) and isinstance(shown, dict):
        return {key: _with_named_masks(value, shown.get(key)) for key, value in edit.items()}
    return shown if edit == MASK and isinstance(shown, str) and shown.startswith(f"{MASK}~") else edit
