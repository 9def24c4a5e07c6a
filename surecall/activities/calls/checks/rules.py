"""The checks of who may make a call, and of the tool's own business rules."""

from surecall._utils.text import clip, dumps
from surecall.activities.calls.checks.candidate import Candidate, NeedsPeople, rule_of
from surecall.core.voting import carries, escalated
from surecall.guards.permissions import forbidden
from surecall.guards.refusal import Refusal
from surecall.protocol.calls import ApprovalRule, Call
from surecall.protocol.payloads import ApprovalDetails
from surecall.protocol.reasons import reason
from surecall.tools.options import Approval


async def require_permission(candidate: Candidate) -> None:
    tool = candidate.tool
    if why := forbidden(tool.name, tool.policy.effect, tool.policy.roles, candidate.run):
        raise Refusal("permission", why)
    if tool.policy.effect != "read" and not candidate.call.writes:
        raise Refusal("permission", f"{tool.name} has been changed into a write. Propose the call again.")


async def run_validate_hook(candidate: Candidate) -> None:
    if (hook := candidate.tool.policy.validate) is None:
        return
    verdict = await candidate.run_hook(hook)
    parts = list(verdict) if isinstance(verdict, list | tuple) else [verdict]  # such as (False, "Too much.")
    words = [str(part) for part in parts if isinstance(part, str | Exception)]
    if words or any(part is False for part in parts) or (verdict is not None and not verdict):
        raise Refusal("invalid_arguments", " ".join(words).strip() or reason("not_accepted", tool=candidate.tool.name))


async def find_approvers(candidate: Candidate) -> None:
    tool, approval = candidate.tool, candidate.tool.policy.approval
    if callable(approval):
        approval = await candidate.run_hook(approval)
    if isinstance(approval, Approval):
        candidate.rule = rule_of(approval)
    elif approval is not None:
        raise Refusal("failed", f"The approval function of {tool.name} must return an Approval or None.")
    elif tool.policy.effect == "dangerous":
        candidate.rule = ApprovalRule()


async def require_approval(candidate: Candidate) -> None:
    call, grant, user = candidate.call, candidate.grant, candidate.run.user
    if (
        candidate.demands.keys() - set(call.reasons)
        or (candidate.preview_digest or call.preview_digest) != call.preview_digest
    ):
        raise NeedsPeople
    rules = [*call.rules, *candidate.rules]
    rules = escalated(rules, grant.waited if grant else 0, user)
    if rules and not (grant and grant.digest == call.digest and carries(rules, grant.votes, user)):
        raise Refusal("permission", f"This call lacks the approval that {call.tool} now needs. Propose it again.")


def put_to_people(candidate: Candidate, call: Call) -> None:
    """Gives a call the approvals that its checks ask for, and what the approvers are told."""
    user, original = candidate.run.user, candidate.original
    rules = list({rule.model_dump_json(): rule for rule in candidate.rules}.values()) or (original or call).rules
    rules = [rule.for_user(user) for rule in rules]
    call.rule, call.more_rules = next(iter(rules), None), rules[1:]
    call.digest = call.digest or (candidate.digest if rules else "")
    call.reasons, call.preview_digest = list(candidate.demands), candidate.preview_digest
    call.details = candidate.details if rules or call.item else ApprovalDetails()


async def stop_dry_run(candidate: Candidate) -> None:
    if not (candidate.run.dry_run and candidate.call.writes):
        return
    people = dict.fromkeys(" or ".join(rule.approvers) or "the user" for rule in candidate.rules)
    would = f"wait for approval by {' and by '.join(people)}" if people else "run"
    facts = f" Its preview: {clip(dumps(shown), 1000)}" if (shown := candidate.details.preview) else ""
    raise Refusal(
        "dry_run", f"This is a dry run, so nothing was changed. The call passed its checks, and would {would}.{facts}"
    )
