"""The checks of a call's values: their types, the guards on them, and where they came from."""

import functools

from surecall._utils.text import dumps
from surecall.activities.calls.arguments import Arguments
from surecall.activities.calls.checks.candidate import Candidate, run_user_code
from surecall.activities.calls.provenance import find_provenance
from surecall.guards.canonical import canonical
from surecall.guards.parameter_guards import Grounded
from surecall.guards.refusal import Refusal, quoted
from surecall.guards.secrets import scrub
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.masking import mask

_QUICK_CHARS = 2000  # checking less than this takes less time than starting a thread for it


async def validate_input(candidate: Candidate) -> None:
    is_quick = not candidate.tool.parameters.runs_user_code and len(candidate.text) < _QUICK_CHARS
    await run_user_code(functools.partial(_validate, candidate, candidate.text), is_quick)
    approved = candidate.earlier.approved if candidate.earlier and candidate.occasion != "edit" else None
    if approved is not None and candidate.arguments.approved != approved:  # a default may be new each time
        await run_user_code(functools.partial(_validate, candidate, dumps(approved)), is_quick)
    candidate.batch.secrets.update(candidate.arguments.secrets)


def _validate(candidate: Candidate, text: str) -> None:
    tool, schema = candidate.tool, candidate.tool.parameters.schema
    given = decode_arguments(text, schema)
    candidate.values, candidate.to_ground = tool.parameters.validate(given, candidate.ctx), []
    for name, value in candidate.values.items():
        for path, guard, leaf in tool.parameters.guarded(name, value):
            if isinstance(guard, Grounded):
                candidate.to_ground += [(path, guard, leaf)] if name in given else []  # a default is the developer's
            elif not guard.permits(leaf, candidate.ctx):
                raise Refusal("permission", f"{path}: {quoted(leaf)} is not allowed. Do not try other spellings.")
    candidate.canonical = canonical(candidate.values)
    masked = approved = given if tool.policy.effect == "read" else candidate.canonical
    found: list[str] = []
    if tool.has_secrets:
        mask(given, schema, found)  # a validator or an alias may have moved the secret
        masked = mask(approved, schema, found)
    secrets = sorted({*found, *candidate.batch.secrets})
    candidate.arguments = Arguments(input=given, approved=approved, masked=scrub(masked, secrets), secrets=secrets)


async def ground(candidate: Candidate) -> None:
    """Only a model's values need a source. A service or an approver is the origin of its own."""
    call, paths = candidate.call, [path for path, _, _ in candidate.to_ground]
    if candidate.original and candidate.earlier:
        before, origins = candidate.earlier.approved, candidate.original.origins
        changed = {name for name, value in candidate.arguments.approved.items() if before.get(name) != value}
        editor = f"approver:{candidate.editor}"
        call.origins = {path: editor if path.split(".")[0] in changed else origins.get(path, "") for path in paths}
    elif candidate.occasion == "direct":
        call.origins = dict.fromkeys(paths, "service")
    elif paths:
        call.origins = await find_provenance(
            candidate.store, candidate.run, candidate.to_ground, candidate.batch.request
        )
