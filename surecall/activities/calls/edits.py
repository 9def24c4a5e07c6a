"""Turning an approver's edit, which may have masks and shortened values, into the real input."""

from typing import Any

from surecall._utils.text import dumps
from surecall.activities.calls.arguments import Arguments
from surecall.guards.secrets import MASK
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
    if not call.shows_input:
        return dict(Masks(schema).reveal(_from_canonical(whole, before.masked, before.input)))
    whole = _with_named_masks(whole, before.masked)
    changed = {name: value for name, value in whole.items() if not _same(value, before.masked.get(name, _ABSENT))}
    if before.masks or has_secrets(schema):
        changed = Masks(schema, before.masks).reveal(changed)
    return {name: changed[name] if name in changed else before.input[name] for name in whole}


def _same(first: Any, second: Any) -> bool:
    return first == second and dumps(first, sort_keys=True) == dumps(second, sort_keys=True)


def _with_named_masks(edit: Any, shown: Any) -> Any:
    """Outside lists, the bare mask stands for the secret that the field held."""
    if isinstance(edit, dict) and isinstance(shown, dict):
        return {key: _with_named_masks(value, shown.get(key)) for key, value in edit.items()}
    return shown if edit == MASK and isinstance(shown, str) and shown.startswith(f"{MASK}~") else edit


def _from_canonical(edit: Any, shown: Any, given: Any) -> Any:
    """Release 0.1 showed validated values. Those that the approver left alone go back to being their input."""
    if _same(edit, shown):
        return given
    if isinstance(edit, dict) and isinstance(shown, dict) and isinstance(given, dict):
        fields = {
            key: _from_canonical(item, shown.get(key, _ABSENT), given.get(key, _ABSENT)) for key, item in edit.items()
        }
        return {key: item for key, item in fields.items() if item is not _ABSENT}
    if not (
        isinstance(edit, list) and isinstance(shown, list) and isinstance(given, list) and len(shown) == len(given)
    ):
        return edit
    if len(edit) == len(shown) and sum(not _same(*pair) for pair in zip(edit, shown, strict=True)) == 1:
        return list(map(_from_canonical, edit, shown, given))
    inputs: dict[str, list[Any]] = {}
    for item, original in zip(shown, given, strict=True):
        inputs.setdefault(dumps(item, sort_keys=True), []).append(original)
    matches = (inputs.get(dumps(item, sort_keys=True), []) for item in edit)
    return [
        found[0] if found and found.count(found[0]) == len(found) else item
        for item, found in zip(edit, matches, strict=True)
    ]
