"""The agent's policy over all its calls, which can only add restrictions."""

import copy
import functools

from surecall._utils.text import digest
from surecall.activities.calls.checks.candidate import Candidate, rule_of
from surecall.activities.ended_calls import StoredCall
from surecall.activities.runtime import Runtime
from surecall.guards.refusal import Refusal
from surecall.protocol.context import ProposedCall
from surecall.tools.options import Approval

_NEVER_RAN = (
    *("invalid_arguments", "unknown_tool", "ungrounded", "permission"),
    *("rejected", "expired", "over_limit", "paused", "dry_run"),
)


async def ask_policies(candidate: Candidate) -> None:
    """A child agent's calls also pass the policies of the agents that it works for."""
    runtime, call, run = candidate.runtime, candidate.call, candidate.run
    policies = runtime.policies(run)
    if missing := [name for name in run.policies if name not in policies]:
        raise Refusal("unavailable", f"This worker does not have the policy of the agent {missing[0]}.")
    call.policies = list(policies) if call.delegate else []
    is_fresh_read = candidate.stage == "last_check" and not (call.writes or call.rule)
    if not policies or is_fresh_read or call.tool in runtime.built_ins:
        return
    ended = [each for each in await runtime.ended_calls.of_family(run.root_id) if each.at < candidate.made_at]
    earlier, after_untrusted = tuple(each.call for each in ended), any(_is_untrusted(runtime, each) for each in ended)
    for agent, policy in policies.items():
        arguments = copy.deepcopy(candidate.arguments.values)
        proposed = ProposedCall(call.tool, candidate.tool.policy.effect, arguments, earlier, after_untrusted)
        verdict = await candidate.run_user_code(functools.partial(policy, candidate.ctx, proposed))
        if isinstance(verdict, Approval):
            rule = rule_of(verdict)
            candidate.ask(f"policy:{digest(rule.plain())}", rule)
        elif verdict is not None:
            raise Refusal("failed", f"The policy of the agent {agent} must return an Approval or None.")


def _is_untrusted(runtime: Runtime, ended: StoredCall) -> bool:
    """Whether a call returned untrusted text. An error's text counts too, since it comes from the same source."""
    owner, name = runtime.family.get(ended.agent, runtime), ended.call.tool
    if name in owner.built_ins or (ended.call.outcome in _NEVER_RAN and not ended.has_returned):
        return False
    tool = owner.find(name, undo=name.endswith(".undo"))
    return tool is None or not (ended.is_trusted if tool.policy.trusted_fields else tool.policy.trusted)
