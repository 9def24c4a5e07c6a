"""The agent's policy over all its calls, which can only add restrictions."""

import copy
import dataclasses
import functools

from surecall._utils.text import digest
from surecall.activities.built_ins import BUILT_INS
from surecall.activities.calls.checks.candidate import Candidate
from surecall.activities.ended_calls import StoredCall
from surecall.activities.runtime import Runtime
from surecall.guards.refusal import Refusal
from surecall.protocol.context import EndedCall, ProposedCall
from surecall.tools.options import Approval, rule_of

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
    if not policies or is_fresh_read or call.tool in BUILT_INS:
        return
    ended = [each for each in await runtime.ended_calls.of_family(run.root_id) if each.at < candidate.made_at]
    earlier, after_untrusted = (
        tuple(_by_its_name_now(runtime, each) for each in ended),
        any(_is_untrusted(runtime, each) for each in ended),
    )
    for agent, policy in policies.items():
        arguments = copy.deepcopy(candidate.arguments.values)
        proposed = ProposedCall(candidate.tool.name, candidate.tool.policy.effect, arguments, earlier, after_untrusted)
        bound = functools.partial(policy, candidate.ctx, proposed)
        verdict = await candidate.run_hook(policy, bound, runtime.family.get(agent))
        if isinstance(verdict, Approval):
            rule = rule_of(verdict)
            candidate.ask(f"policy:{digest(rule.plain())}", rule)
        elif verdict is not None:
            raise Refusal("failed", f"The policy of the agent {agent} must return an Approval or None.")


def _by_its_name_now(runtime: Runtime, ended: StoredCall) -> EndedCall:
    tool = runtime.family.get(ended.agent, runtime).find(name := ended.call.tool, undo=name.endswith(".undo"))
    return dataclasses.replace(ended.call, tool=tool.name) if tool and tool.name != name else ended.call


def _is_untrusted(runtime: Runtime, ended: StoredCall) -> bool:
    """Whether a call returned untrusted text. An error's text counts too, since it comes from the same source."""
    owner, name = runtime.family.get(ended.agent, runtime), ended.call.tool
    if name in BUILT_INS or (ended.call.outcome in _NEVER_RAN and not ended.has_returned):
        return False
    tool = owner.find(name, undo=name.endswith(".undo"))
    return tool is None or not (ended.is_trusted if tool.policy.trusted_fields else tool.policy.trusted)
