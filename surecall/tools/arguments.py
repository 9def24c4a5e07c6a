"""From the text that a model proposed to a call's checked arguments, in one pass."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from surecall._utils.text import dumps
from surecall.guards.canonical import canonical, faithful
from surecall.guards.grounding import comparable
from surecall.guards.parameter_guards import Grounded
from surecall.guards.refusal import Refusal, quoted
from surecall.protocol.arguments import Arguments
from surecall.protocol.context import ToolContext
from surecall.protocol.limits import too_deep
from surecall.protocol.reasons import Reason, reason, several
from surecall.tools.declaration import AnyTool
from surecall.tools.options import Approval, Limit
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.json_schema import Position
from surecall.tools.schema.masking import Masks, secrets_in


@dataclass
class CheckedArguments:
    stored: Arguments
    values: dict[str, Any]  # what the function gets
    exact: dict[str, Any]  # the same, as JSON
    normalised: dict[str, Any]  # as JSON that is equal for values that mean the same
    compared: dict[str, Any] = field(default_factory=dict)  # what tells one write from another
    grounded: list[tuple[str, Grounded, Any]] = field(default_factory=list)  # each with its path and its value
    conditions: list[tuple[str, Approval | Limit, Any]] = field(default_factory=list)  # that guards have set


def check_arguments(
    tool: AnyTool,
    text: str,
    ctx: ToolContext,
    secrets: Collection[str],
    earlier: Arguments | None = None,
    *,
    is_fixed: bool = False,
    shows_normalised: bool = False,
) -> CheckedArguments:
    """Validators never see their own earlier output. If it `is_fixed`, a default such as the time stays as it was."""
    render = canonical if shows_normalised else faithful
    input = decode_arguments(text, tool.parameters.position)
    values = _validated(tool, input, ctx)
    if is_fixed and earlier and earlier.runs_as is not None and (now := render(values)) != earlier.runs_as:
        values = _validated(tool, _pinned(input, now, earlier.runs_as), ctx)
    exact = render(values)
    arguments = CheckedArguments(_masked(tool, input, exact, secrets, earlier), values, exact, canonical(values))
    _apply_guards(tool, arguments, ctx)
    return arguments


def json_object(text: str) -> dict[str, Any] | None:
    """Parses a text as a JSON object that any provider and payload can take. Returns None if it is not one."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return json.loads(dumps(value)) if isinstance(value, dict) and not too_deep(value) else None


def _validated(tool: AnyTool, input: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
    parameters = tool.parameters  # a validator may change its input in place
    return parameters.validate(json.loads(dumps(input)) if parameters.runs_user_code else input, ctx)


def _pinned(input: Any, now: Any, approved: Any) -> Any:
    """Returns the input with the approved value filled in wherever validation makes a new one each time."""
    if isinstance(input, dict) and isinstance(now, dict) and isinstance(approved, dict):
        moved = (key for key in approved if now.get(key) != approved[key] and (key in now or key in input))
        return input | {key: _pinned(input.get(key), now.get(key), approved[key]) for key in moved}
    if all(isinstance(each, list) for each in (input, now, approved)) and len(input) == len(now) == len(approved):
        return [each[0] if each[1] == each[2] else _pinned(*each) for each in zip(input, now, approved, strict=True)]
    return approved


def _apply_guards(tool: AnyTool, arguments: CheckedArguments, ctx: ToolContext) -> None:
    input, parameters = arguments.stored.input, tool.parameters
    compared, refused = dict(arguments.normalised), list[Reason]()
    for name, value in arguments.values.items():
        grounded = []
        for path, guard, leaf in parameters.guarded(name, value):
            if isinstance(guard, Grounded):
                grounded.append((path, guard, leaf))
            elif isinstance(verdict := guard.permits(leaf, ctx), Approval | Limit):
                arguments.conditions.append((path, verdict, canonical(leaf)))
            elif verdict is not True:
                why = reason("value_not_allowed", value=quoted(leaf))
                refused.append(reason("field", field=path, why=why))
        arguments.grounded += grounded if name in input else []  # a default is the developer's own
        if grounded and tool.policy.effect != "read":
            compared[name] = _respelt(compared[name], {comparable(leaf) for _, _, leaf in grounded})
    if refused:
        raise Refusal("permission", several(refused))
    has_new_defaults = parameters.runs_user_code and arguments.stored.runs_as is not None
    arguments.compared = _as_chosen(compared, input, parameters.position) if has_new_defaults else compared


def _respelt(value: Any, spellings: set[str]) -> Any:
    if isinstance(value, dict):
        respelt = {_respelt(key, spellings): _respelt(item, spellings) for key, item in value.items()}
        return respelt if len(respelt) == len(value) else value
    if isinstance(value, list):
        return [_respelt(item, spellings) for item in value]
    return spelling if value is not None and (spelling := comparable(value)) in spellings else value


def _as_chosen(value: Any, input: Any, place: Position) -> Any:
    """Leaves out the defaults that a function makes, such as a UUID or the time. The schema states all others."""
    if isinstance(value, list) and isinstance(input, list) and len(value) == len(input):
        return list(map(_as_chosen, value, input, place.items()))
    if not isinstance(value, dict) or not isinstance(input, dict):
        return value
    declared = {key: part for option in place.options for key, part in option.get("properties", {}).items()}
    made = {
        key for key, part in declared.items() if key not in input and isinstance(part, dict) and "default" not in part
    }
    return {
        key: _as_chosen(item, input.get(key, {} if key in made else None), place.member(key))
        for key, item in value.items()
        if key not in made or item is None or isinstance(item, dict | list)
    }


def _masked(
    tool: AnyTool, input: dict[str, Any], exact: dict[str, Any], known: Collection[str], earlier: Arguments | None
) -> Arguments:
    schema, runs_as = tool.parameters.schema, None if means_the_same(input, exact) else exact
    own = (
        secrets_in(input, schema) + secrets_in(runs_as, schema) if tool.has_secrets else []
    )  # a validator may alter one
    arguments = Arguments(input=input, runs_as=runs_as, masked=input, masked_runs_as=runs_as)
    if secrets := sorted({*own, *known}):
        masks = Masks(schema, earlier.masks if earlier else ())
        arguments.masked, arguments.masked_runs_as = masks.hide(input, secrets), masks.hide(runs_as, secrets)
        arguments.secrets, arguments.masks = secrets, masks.all
    return arguments


def means_the_same(input: Any, exact: Any) -> bool:
    """Whether validation only converted the input's types, and changed no value."""
    if isinstance(input, dict) and isinstance(exact, dict):
        return all(means_the_same(input.get(key), exact.get(key)) for key in input.keys() | exact.keys())
    if isinstance(input, list) and isinstance(exact, list):
        return input == exact or (len(input) == len(exact) and all(map(means_the_same, input, exact)))
    if type(input) in (int, float) and isinstance(exact, str):  # a Decimal
        return exact in (str(input), str(Decimal(str(input))))
    if isinstance(input, str) and isinstance(exact, str):
        return exact in (input, re.sub(r"(?<=:\d\d)\+00:00$", "Z", input))
    return bool(input == exact)
