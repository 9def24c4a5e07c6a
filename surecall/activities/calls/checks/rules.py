"""The checks of who may make a call, and of the tool's own business rules."""

from decimal import Decimal

from surecall.activities.calls.checks.candidate import Candidate, NeedsPeople
from surecall.core.voting import carries, escalated, unentitled
from surecall.guards.permissions import forbidden
from surecall.guards.refusal import Refusal
from surecall.protocol.calls import ApprovalRule, Call
from surecall.protocol.facts import HookAnswer
from surecall.protocol.payloads import ApprovalDetails
from surecall.protocol.reasons import reason
from surecall.tools.options import Approval, ByAmount, rule_of
from surecall.tools.parameter_paths import leaves, value_at


async def require_permission(candidate: Candidate) -> None:
    tool = candidate.tool
    if why := forbidden(tool.name, tool.policy.effect, tool.policy.roles, candidate.run):
        raise Refusal("permission", why)
    if tool.policy.effect != "read" and not candidate.call.writes:
        raise Refusal("permission", reason("became_a_write", tool=tool.name))


async def run_validate_hook(candidate: Candidate) -> None:
    if (hook := candidate.tool.policy.validate) is None:
        return
    verdict = await candidate.run_hook(hook)
    parts = list(verdict) if isinstance(verdict, list | tuple) else [verdict]  # such as (False, "Too much.")
    words = [str(part) for part in parts if isinstance(part, str | Exception)]
    if words or any(part is False for part in parts) or (verdict is not None and not verdict):
        candidate.facts.answers[candidate.asked[-1].fingerprint] = HookAnswer(refusal="invalid_arguments")
        raise Refusal("invalid_arguments", " ".join(words).strip() or reason("not_accepted", tool=candidate.tool.name))


async def find_approvers(candidate: Candidate) -> None:
    tool, approval = candidate.tool, candidate.tool.policy.approval
    if isinstance(approval, ByAmount) and isinstance(approval.amount, str):
        approval = approval.approval_for(list(leaves(value_at(candidate.arguments.normalised, approval.amount))))
    elif isinstance(approval, ByAmount) and callable(approval.amount):
        amount = await candidate.run_hook(approval.amount)
        approval = approval.approval_for([None if isinstance(amount, str) else amount])
    elif callable(approval):
        approval = await candidate.run_hook(approval)
    if isinstance(approval, Approval):
        candidate.rule = rule_of(approval)
    elif approval is not None:
        raise Refusal("failed", f"The approval function of {tool.name} must return an Approval or None.")
    elif tool.policy.effect == "dangerous":
        candidate.rule = ApprovalRule()


def has_new_reason(candidate: Candidate, shown: Call) -> bool:
    """Whether the checks have found something that those who decided on `shown` did not see."""
    details, before, is_edit = candidate.details, shown.details, candidate.stage == "edit"
    has_other_facts = not is_edit and (candidate.preview_digest or shown.preview_digest) != shown.preview_digest
    is_further_over = is_edit and _excess(details) > _excess(before)
    is_repeat = False
    if details.earlier and shown.rules and not (candidate.tool.policy.repeatable or candidate.call.repeats):
        is_unseen = before.earlier is None or details.earlier.call_id != before.earlier.call_id
        # A call that names nobody may be equal for every user. Its approvers are told of that once.
        is_first = any(rule.approvers for rule in shown.rules) and (is_edit or before.earlier is None)
        is_repeat = is_unseen and (candidate.repeats_own or is_first)
    return bool(candidate.demands.keys() - set(shown.reasons)) or has_other_facts or is_further_over or is_repeat


def _excess(details: ApprovalDetails) -> Decimal:
    return sum((max(use.used + use.amount - use.most, Decimal(0)) for use in details.limits), Decimal(0))


async def require_approval(candidate: Candidate) -> None:
    call, grant, user = candidate.call, candidate.grant, candidate.run.user
    if has_new_reason(candidate, call):
        raise NeedsPeople
    votes, waited = (grant.votes, grant.waited) if grant and grant.digest == call.digest else ([], 0)
    if not carries(escalated(call.rules, waited, user), votes, user):
        raise Refusal("permission", reason("lacks_approval", tool=call.tool))
    if not carries(escalated(candidate.rules, waited, user), votes, user):  # a release or a hook now asks for more
        rules = [rule.for_user(user) for rule in candidate.rules]
        candidate.standing_votes = [it for it in votes if any(not unentitled(r, it.by, it.roles, user) for r in rules)]
        candidate.explain(reason("stricter_approval") if votes else None)
        raise NeedsPeople


def put_to_people(candidate: Candidate, call: Call) -> None:
    """Gives a call the approvals that its checks ask for, and what the approvers are told."""
    user, original = candidate.run.user, candidate.original
    rules = list({rule.model_dump_json(): rule for rule in candidate.rules}.values()) or (original or call).rules
    rules = [rule.for_user(user) for rule in rules]
    call.rule, call.more_rules = next(iter(rules), None), rules[1:]
    call.digest = call.digest or (candidate.digest if rules else "")
    call.reasons, call.preview_digest = list(candidate.demands), candidate.preview_digest
    call.fingerprint = candidate.fingerprint if rules and not candidate.arguments.stored.secrets else ""
    call.details = candidate.details if rules or call.item else ApprovalDetails()
