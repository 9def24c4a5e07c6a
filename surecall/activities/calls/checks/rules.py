"""The checks of who may make a call, and of the tool's own business rules."""

from surecall.activities.calls.checks.candidate import Candidate, run_user_code
from surecall.guards.permissions import forbidden
from surecall.guards.refusal import Refusal
from surecall.guards.voting import carries
from surecall.protocol.messages import ApprovalRule
from surecall.protocol.option_checks import seconds
from surecall.tools.declaration import bind_hook
from surecall.tools.options import Approval


async def require_permission(candidate: Candidate) -> None:
    tool = candidate.tool
    if reason := forbidden(tool.name, tool.policy.effect, tool.policy.roles, candidate.run):
        raise Refusal("permission", reason)
    if tool.policy.effect != "read" and not candidate.call.writes:
        raise Refusal("permission", f"{tool.name} has been changed into a write. Propose the call again.")


async def run_validate_hook(candidate: Candidate) -> None:
    hook = candidate.tool.policy.validate
    if hook and await run_user_code(bind_hook(hook, candidate.ctx, candidate.values)) is False:
        raise Refusal("invalid_arguments", f"{candidate.tool.name} does not accept these arguments.")


async def find_approvers(candidate: Candidate) -> None:
    tool, approval = candidate.tool, candidate.tool.policy.approval
    if callable(approval):
        approval = await run_user_code(bind_hook(approval, candidate.ctx, candidate.values))
    if isinstance(approval, Approval):
        expires = None if approval.expires is None else seconds("expires", approval.expires)
        candidate.rule = ApprovalRule(approvers=list(approval.approvers), quorum=approval.quorum, expires=expires)
    elif approval is not None:
        raise Refusal("failed", f"The approval function of {tool.name} must return an Approval or None.")
    elif tool.policy.effect == "dangerous":
        candidate.rule = ApprovalRule()


async def require_approval(candidate: Candidate) -> None:
    call, grant = candidate.call, candidate.grant
    rule = call.rule if candidate.occasion == "resumed" else candidate.rule
    if rule and not (grant and grant.digest == call.digest and carries(rule, grant.votes, candidate.run.user)):
        raise Refusal("permission", f"This call lacks the approval that {call.tool} now needs. Propose it again.")
