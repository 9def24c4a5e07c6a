"""The checks of a call's values: their types, the guards on them, and where they came from."""

import functools

from surecall._utils.text import clip, digest
from surecall.activities.calls.checks.candidate import Candidate
from surecall.activities.calls.provenance import find_provenance
from surecall.guards.refusal import Refusal
from surecall.protocol.reasons import reason
from surecall.tools.arguments import check_arguments
from surecall.tools.options import Approval, rule_of

_QUICK_CHARS = 2000  # checking less than this takes less time than starting a thread for it


async def validate_input(candidate: Candidate) -> None:
    call, tool, secrets = candidate.call, candidate.tool, candidate.checking.secrets
    check = functools.partial(
        check_arguments,
        *(tool, candidate.text, candidate.ctx, secrets, candidate.earlier),
        is_fixed=candidate.stage != "edit" and bool(call.digest or call.undoes),
        shows_normalised=call.first_release is not None,
    )
    is_quick = not tool.parameters.runs_user_code and len(candidate.text) < _QUICK_CHARS
    candidate.arguments = await candidate.run_user_code(check, is_quick)
    secrets.update(candidate.arguments.stored.secrets)
    for _, condition, _ in candidate.arguments.conditions:
        if isinstance(condition, Approval):
            candidate.ask(f"guard:{digest(rule_of(condition).plain())}", rule_of(condition))
        elif not call.writes:
            raise Refusal("failed", f"A guard of {tool.name} returned a Limit, but only writes count towards one.")


async def ground(candidate: Candidate) -> None:
    """Checks that the model's values have a source. Values from a service or an approver need none."""
    call, grounded = candidate.call, candidate.arguments.grounded
    paths = [path for path, _, _ in grounded]
    if candidate.original and candidate.earlier:
        before, origins = candidate.earlier.input, candidate.original.origins
        changed = {name for name, value in candidate.arguments.stored.input.items() if before.get(name) != value}
        editor = f"approver:{candidate.editor}"
        call.origins = {path: editor if path.split(".")[0] in changed else origins.get(path, "") for path in paths}
    elif candidate.stage == "direct":
        call.origins = dict.fromkeys(paths, "service")
    elif paths:
        try:
            call.origins = await find_provenance(candidate.store, candidate.run, grounded, candidate.checking.request)
        except Refusal:
            if candidate.checking.recent_writes is None:
                raise
            # A turnless session cannot see the user's words, so only a person can tell whether a value came from them.
            candidate.ask("ungrounded", why=reason("may_be_invented", names=clip(", ".join(dict.fromkeys(paths)), 300)))
