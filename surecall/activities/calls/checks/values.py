"""The checks of a call's values: their types, the guards on them, and where they came from."""

import functools
import json
import re
from decimal import Decimal
from typing import Any

from surecall._utils.text import clip, dumps
from surecall.activities.calls.arguments import Arguments
from surecall.activities.calls.checks.candidate import Candidate, run_user_code
from surecall.activities.calls.provenance import find_provenance
from surecall.guards.canonical import canonical, faithful
from surecall.guards.grounding import comparable
from surecall.guards.parameter_guards import Grounded
from surecall.guards.refusal import Refusal, quoted
from surecall.protocol.calls import ApprovalRule
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.masking import Masks, secrets_in

_QUICK_CHARS = 2000  # checking less than this takes less time than starting a thread for it


async def validate_input(candidate: Candidate) -> None:
    is_quick = not candidate.tool.parameters.runs_user_code and len(candidate.text) < _QUICK_CHARS
    await run_user_code(functools.partial(_validate, candidate), is_quick)
    candidate.batch.secrets.update(candidate.arguments.secrets)


def _validate(candidate: Candidate) -> None:
    """Validates the call's input. Validators never see their own earlier output."""
    tool, earlier = candidate.tool, candidate.earlier
    given = decode_arguments(candidate.text, tool.parameters.schema)
    render = faithful if candidate.call.shows_input else canonical
    values = _values(candidate, given)
    approved = (
        earlier.runs_as
        if earlier and candidate.occasion != "edit" and (candidate.call.digest or candidate.call.undoes)
        else None
    )
    if approved is not None and (rendered := render(values)) != approved:
        values = _values(candidate, _pinned(given, rendered, approved))
    candidate.values, candidate.rendered = values, render(values)
    _apply_guards(candidate, given)
    _describe(candidate, given)


def _values(candidate: Candidate, given: dict[str, Any]) -> dict[str, Any]:
    parameters = candidate.tool.parameters  # a validator may change its input in place
    return parameters.validate(json.loads(dumps(given)) if parameters.runs_user_code else given, candidate.ctx)


def _pinned(given: Any, now: Any, approved: Any) -> Any:
    """Returns the input with the approved value filled in wherever validation makes a new one each time, such as a
    uuid.
    """
    if isinstance(given, dict) and isinstance(now, dict) and isinstance(approved, dict):
        moved = (key for key in approved if now.get(key) != approved[key])
        return given | {key: _pinned(given.get(key), now.get(key), approved[key]) for key in moved}
    if all(isinstance(each, list) for each in (given, now, approved)) and len(given) == len(now) == len(approved):
        return [each[0] if each[1] == each[2] else _pinned(*each) for each in zip(given, now, approved, strict=True)]
    return approved


def _apply_guards(candidate: Candidate, given: dict[str, Any]) -> None:
    candidate.to_ground, candidate.canonical = [], canonical(candidate.values)
    candidate.comparable = dict(candidate.canonical)
    for name, value in candidate.values.items():
        grounded = []
        for path, guard, leaf in candidate.tool.parameters.guarded(name, value):
            if isinstance(guard, Grounded):
                grounded.append((path, guard, leaf))
            elif guard.permits(leaf, candidate.ctx) is not True:
                raise Refusal("permission", f"{path}: {quoted(leaf)} is not allowed. Do not try other spellings.")
        candidate.to_ground += grounded if name in given else []  # a default is the developer's own
        if grounded and candidate.call.writes:
            spellings = {comparable(leaf) for _, _, leaf in grounded}
            candidate.comparable[name] = _respelt(candidate.canonical[name], spellings)


def _respelt(value: Any, spellings: set[str]) -> Any:
    if isinstance(value, dict):
        respelt = {_respelt(key, spellings): _respelt(item, spellings) for key, item in value.items()}
        return respelt if len(respelt) == len(value) else value
    if isinstance(value, list):
        return [_respelt(item, spellings) for item in value]
    return spelling if value is not None and (spelling := comparable(value)) in spellings else value


def _describe(candidate: Candidate, given: dict[str, Any]) -> None:
    tool, schema = candidate.tool, candidate.tool.parameters.schema
    runs_as = None if _means_the_same(given, candidate.rendered) else candidate.rendered
    own = (
        secrets_in(given, schema) + secrets_in(runs_as, schema) if tool.has_secrets else []
    )  # a validator may alter one
    arguments = Arguments.model_construct(input=given, runs_as=runs_as, masked=given, masked_runs_as=runs_as)
    if secrets := sorted({*own, *candidate.batch.secrets}):
        masks = Masks(schema, candidate.earlier.masks if candidate.earlier else ())
        arguments.masked, arguments.masked_runs_as = masks.hide(given, secrets), masks.hide(runs_as, secrets)
        arguments.secrets, arguments.masks = secrets, masks.all
    candidate.arguments = arguments


def _means_the_same(given: Any, rendered: Any) -> bool:
    """Whether validation only converted the input's types, and changed no value."""
    if isinstance(given, dict) and isinstance(rendered, dict):
        return all(_means_the_same(given.get(key), rendered.get(key)) for key in given.keys() | rendered.keys())
    if isinstance(given, list) and isinstance(rendered, list):
        return given == rendered or (len(given) == len(rendered) and all(map(_means_the_same, given, rendered)))
    if type(given) in (int, float) and isinstance(rendered, str):  # a Decimal
        return rendered in (str(given), str(Decimal(str(given))))
    if isinstance(given, str) and isinstance(rendered, str):
        return rendered in (given, re.sub(r"(?<=:\d\d)\+00:00$", "Z", given))
    return bool(given == rendered)


async def ground(candidate: Candidate) -> None:
    """Checks that the model's values have a source. Values from a service or an approver need none."""
    call, paths = candidate.call, [path for path, _, _ in candidate.to_ground]
    if candidate.original and candidate.earlier:
        before, origins = candidate.earlier.input, candidate.original.origins
        changed = {name for name, value in candidate.arguments.input.items() if before.get(name) != value}
        editor = f"approver:{candidate.editor}"
        call.origins = {path: editor if path.split(".")[0] in changed else origins.get(path, "") for path in paths}
    elif candidate.occasion == "direct":
        call.origins = dict.fromkeys(paths, "service")
    elif paths:
        try:
            call.origins = await find_provenance(
                candidate.store, candidate.run, candidate.to_ground, candidate.batch.request
            )
        except Refusal:
            if candidate.batch.recent_writes is None:
                raise
            candidate.ungrounded = ", ".join(dict.fromkeys(paths))


async def ask_about_ungrounded(candidate: Candidate) -> None:
    """A turnless session cannot see the user's words, so only a person can tell whether a value came from them."""
    if candidate.ungrounded:
        candidate.demands["ungrounded"] = candidate.rule or ApprovalRule()
        warning = (
            f"Check {clip(candidate.ungrounded, 300)}: the model may have made a value up, since no tool returned it."
        )
        candidate.briefing.detail = f"{candidate.briefing.detail} {warning}".strip()
