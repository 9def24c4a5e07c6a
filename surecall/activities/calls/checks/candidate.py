"""A call on its way through the checks."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from surecall.activities.calls.arguments import Arguments
from surecall.activities.runtime import Runtime
from surecall.guards.operations import KeyHolder, Operation
from surecall.guards.parameter_guards import Grounded
from surecall.guards.refusal import Refusal
from surecall.protocol.calls import ApprovalRule, Call, Grant, Ticket
from surecall.protocol.context import ToolContext
from surecall.protocol.limits import HOOK_SECONDS, INLINE_ARGUMENT_BYTES
from surecall.protocol.payloads import Briefing
from surecall.store import ledger
from surecall.store.ledger import Effect
from surecall.store.unit_of_work import UnitOfWork
from surecall.tools.declaration import AnyTool
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke

# `resumed` is the last check of a write whose earlier attempt may have landed. `review` looks at a stored call again.
# `preview` only looks up the facts of a waiting call anew.
Occasion = Literal["proposal", "direct", "edit", "undo", "last_check", "resumed", "review", "preview"]


@dataclass
class Batch:
    """What the calls that one activity checks have in common."""

    runtime: Runtime
    work: UnitOfWork
    room: int = INLINE_ARGUMENT_BYTES  # bytes that each call's arguments may take in the history
    request: str = ""  # what the user said last
    secrets: set[str] = field(default_factory=set)
    writes: dict[str, str] = field(default_factory=dict)  # call ids by intent
    occurrences: Counter[str] = field(default_factory=Counter)  # of this turn's repeatable writes
    repeatable: list[str] = field(default_factory=list)
    ticket: Ticket | None = None  # in a session
    edited_to: str = ""  # in a session: the intent of an equal proposal after an approver edited it
    recent_writes: list[str] | None = None  # in a turnless one


@dataclass
class Candidate:
    batch: Batch
    occasion: Occasion
    call: Call
    tool: AnyTool
    ctx: ToolContext
    text: str  # the input, as JSON
    earlier: Arguments | None = None  # before an edit, or as they were approved
    original: Call | None = None  # before an edit
    editor: str = ""
    grant: Grant | None = None
    made_at: float = math.inf  # of a call under review: the policy sees only what had ended by then

    # Set by the steps.
    arguments: Arguments = field(init=False)
    values: dict[str, Any] = field(init=False)  # the validated values, which the function gets
    rendered: dict[str, Any] = field(init=False)  # the same, as JSON
    canonical: dict[str, Any] = field(init=False)  # normalised, to recognise a repeated write
    comparable: dict[str, Any] = field(init=False)  # the same, with grounded values normalised as grounding does
    to_ground: list[tuple[str, Grounded, Any]] = field(init=False)
    ungrounded: str = ""  # the values with no source, if people are asked about them instead
    digest: str = ""
    former_intent: str = ""  # the intent as release 0.1 computed it
    effects: list[Effect] | None = None  # the ledger's related rows, once they are read
    rule: ApprovalRule | None = None  # the tool's own
    demands: dict[str, ApprovalRule] = field(default_factory=dict)  # further approvals, by their reason
    operation: Operation = field(default_factory=Operation)
    holder: KeyHolder | None = None  # the write that has happened with the same key
    briefing: Briefing = field(default_factory=Briefing)
    preview_digest: str = ""
    is_counted: bool = False  # its ledger key says which occurrence in the turn it is
    is_decided: bool = False  # the remaining steps are skipped

    def __post_init__(self) -> None:
        self.run, self.store = self.batch.work.run, self.batch.runtime.store

    @property
    def needs_people(self) -> bool:
        asked_before = self.original.rules if self.original else self.call.rules
        return bool(self.rule or self.demands or asked_before)

    async def related_effects(self) -> list[Effect]:
        if self.effects is None:
            self.effects = await self.store.read(ledger.related, self.run.root_id, self.call, self.former_intent)
        return self.effects


class NeedsPeople(Exception):
    """The last check found a new reason to ask people, which any earlier approvers had not seen."""


class MustWait(Exception):
    """Another write on the same thing is running."""


async def run_user_code(function: Callable[[], Any], is_quick: bool = False) -> Any:
    """Runs a user's function within the time limit. Any exception that it raises refuses the call."""
    try:
        return function() if is_quick else await invoke(function, HOOK_SECONDS)
    except Refusal:
        raise
    except PermissionError as error:
        raise Refusal("permission", str(error)) from None
    except ValueError as error:
        raise Refusal("invalid_arguments", str(error)) from None
    except Exception as error:
        fault = classify(error, writes=False)
        raise Refusal("failed" if fault.kind == "permanent" else "unavailable", fault.message) from None
