"""A call on its way through the checks."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from surecall.activities.runtime import Runtime
from surecall.core import releases
from surecall.core.reservations import Conflict, Reservation
from surecall.core.write import Write
from surecall.guards.amounts import as_amount
from surecall.guards.refusal import Refusal
from surecall.protocol.arguments import Arguments
from surecall.protocol.calls import ApprovalRule, Call, Grant, RequestId, Vote
from surecall.protocol.context import ToolContext
from surecall.protocol.facts import Facts, HookAnswer
from surecall.protocol.limits import HOOK_SECONDS, INLINE_ARGUMENT_BYTES
from surecall.protocol.messages import WaitingCall
from surecall.protocol.payloads import ApprovalDetails
from surecall.protocol.reasons import Reason
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.arguments import CheckedArguments
from surecall.tools.declaration import AnyTool, bind_hook
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke
from surecall.tools.options import Approval, Hook, rule_of

# `recovery` is the last check of a write whose earlier attempt may have landed. `review` looks at a stored call again.
# `preview` only looks up the facts of a waiting call anew, and `recheck` looks for new reasons to ask about it.
Stage = Literal["proposal", "direct", "edit", "undo", "last_check", "recovery", "review", "preview", "recheck"]


@dataclass
class Checking:
    """What the calls that one activity checks have in common."""

    runtime: Runtime
    work: UnitOfWork
    room: int = INLINE_ARGUMENT_BYTES  # bytes that each call's arguments may take in the history
    request: str = ""  # what the user said last
    secrets: set[str] = field(default_factory=set)
    step: int = 0  # the place of the reply in its run
    deadline: float = math.inf  # for all the user's functions together, on the monotonic clock
    open_writes: list[Call] = field(default_factory=list)
    waiting: list[WaitingCall] = field(default_factory=list)  # from earlier turns
    occurrences: Counter[str] = field(default_factory=Counter)  # of this turn's repeatable writes
    repeatable: list[str] = field(default_factory=list)
    batch: str = ""  # with the number of the item that is being checked, and the approval that its request asks for
    item: int = 0
    rule: ApprovalRule | None = None
    steps: dict[float, list[tuple[float, list[int]]]] = field(default_factory=dict)  # see `repeats._steps_since`
    latest: "Candidate | None" = None
    request_id: RequestId | None = None  # this and the rest are a session's
    write_id: str = ""
    edited_to: str = ""  # the intent of an equal proposal after an approver edited it
    recent_writes: list[str] | None = None  # in a turnless one


@dataclass
class Candidate:
    checking: Checking
    stage: Stage
    call: Call
    tool: AnyTool
    ctx: ToolContext
    text: str  # the input, as JSON
    earlier: Arguments | None = None  # before an edit, or as they were approved
    original: Call | None = None  # before an edit
    editor: str = ""
    grant: Grant | None = None
    made_at: float = math.inf  # of a call under review: the policy sees only what had ended by then
    recorded: Facts | None = None  # of a call under review: a hook that is unchanged is not asked again
    # Set by the steps.
    arguments: CheckedArguments = field(init=False)
    digest: str = ""
    exact_intent: str = ""  # the intent, with its values as they are spelt
    fingerprint: str = ""  # a hash that equal writes share in every run of a tenant
    related: list[Write] | None = None  # the ledger's, once they are read
    reservations: list[Reservation] = field(default_factory=list)
    lock_token: str = ""
    taken: Conflict | None = None  # by an earlier write of the same operation
    repeats_own: bool = False  # the earlier write in `details` was for the same user
    rule: ApprovalRule | None = None  # the tool's own
    demands: dict[str, ApprovalRule | None] = field(default_factory=dict)
    details: ApprovalDetails = field(default_factory=ApprovalDetails)
    preview_digest: str = ""
    facts: Facts = field(default_factory=Facts)
    asked: list[releases.Hook] = field(default_factory=list)
    standing_votes: list[Vote] = field(default_factory=list)
    is_counted: bool = False  # its write's id says which occurrence in the turn it is
    is_decided: bool = False  # the remaining steps are skipped

    def __post_init__(self) -> None:
        self.runtime, self.run = self.checking.runtime, self.checking.work.run
        self.store, self.checking.latest = self.runtime.store, self
        if self.checking.item:
            self.call.batch, self.call.item = self.checking.batch, self.checking.item
        if self.checking.rule:
            self.ask("batch", self.checking.rule)

    @property
    def trial(self) -> str:
        return self.runtime.trial(self.run)

    def findings(self) -> dict[str, Any]:
        """For the journal."""
        facts = self.facts
        facts.rule, facts.demands, facts.has_bad_values = self.rule, self.demands, not hasattr(self, "arguments")
        if self.call.writes:
            facts.is_conversation, facts.trial = self.run.is_conversation, self.trial
        return {"release": self.runtime.deployment.description.release, "facts": facts.plain() or None}

    def ask(self, name: str, rule: ApprovalRule | None = None, why: Reason | None = None) -> None:
        """Puts the call to people: those of the `rule`, or else its usual approvers, or else the user.

        Votes that were given before a new `name` came up no longer count.
        """
        self.demands[name] = rule
        self.explain(why)

    def explain(self, why: Reason | None) -> None:
        if why:
            self.details.cause = self.details.cause.and_also(why) if self.details.cause else why
            self.details.detail = str(self.details.cause)

    @property
    def rules(self) -> list[ApprovalRule]:
        demanded = (rule or self.rule or ApprovalRule() for rule in self.demands.values())
        return [*filter(None, [self.rule]), *demanded]

    @property
    def needs_people(self) -> bool:
        return bool(self.rules or (self.original or self.call).rules)

    async def run_hook(self, hook: Hook, bound: Callable[[], Any] | None = None, owner: Runtime | None = None) -> Any:
        """Notes its answer. `bound` is the hook with its arguments, if those are not the call's."""
        described = (owner or self.runtime).describer.hook(hook)
        if self.recorded and (answer := self.recorded.answers.get(described.fingerprint)):
            if answer.refusal:
                raise Refusal(answer.refusal, f"{described.name} refuses it.")
            return Approval(**answer.approval.plain()) if answer.approval else answer.amount
        self.asked.append(described)
        try:
            value = await self.run_user_code(bound or bind_hook(hook, self.ctx, self.arguments.values))
        except Refusal as refusal:
            self.facts.answers[described.fingerprint] = HookAnswer(refusal=refusal.error_type)
            raise
        self.facts.answers[described.fingerprint] = HookAnswer(
            approval=rule_of(value) if isinstance(value, Approval) else None,
            amount=None if isinstance(value, str) else as_amount(value),
        )
        return value

    async def run_user_code(self, function: Callable[[], Any], is_quick: bool = False) -> Any:
        """Runs a user's function within the time limit. Any exception that it raises refuses the call."""
        if (seconds := min(HOOK_SECONDS, self.checking.deadline - time.monotonic())) <= 0:
            raise Refusal("unavailable", "Checking the calls of this reply took too long. Send fewer at a time.")
        try:
            return function() if is_quick else await invoke(function, seconds)
        except Refusal:
            raise
        except PermissionError as error:
            raise Refusal("permission", str(error)) from None
        except ValueError as error:
            raise Refusal("invalid_arguments", str(error)) from None
        except Exception as error:
            fault = classify(error, writes=False)
            raise Refusal("failed" if fault.kind == "permanent" else "unavailable", fault.message) from None


class NeedsPeople(Exception):
    """The last check found a new reason to ask people, which any earlier approvers had not seen."""


class MustWait(Exception):
    """Another write on the same thing is running."""
