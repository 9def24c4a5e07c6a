"""The part of a transcript that the model sees.

It is cached between steps, so a late step costs no more than an early one.
"""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection

from surecall._utils.language import is_chinese
from surecall._utils.text import dumps
from surecall.models.types import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from surecall.protocol.attachments import Attachment
from surecall.protocol.calls import ATTACHED_NOTE
from surecall.protocol.limits import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS
from surecall.protocol.payloads import NO_ERROR, tool_error_text
from surecall.store import transcript
from surecall.store.database import Store
from surecall.store.transcript import AttachedMessage, StoredMessage

_REPEATING = "[You have made this same call before, with the same result. Do something else, or answer now.]"
# As a JSON string, so that a tool's text cannot pass for the user's.
_LATE_RESULT = "[This is not the user. The call {id} of {tool} has now ended. Tell the user. Its result: {result}]"
_DETACHED = "[Its attachments were removed to save space.]"
_ATTACHMENT_TOKENS = 1500  # about what providers count for an image, or for a page
_LONG_ARGUMENTS = 2000
_MOST_STUBBED_STEPS = 500  # more would fill the context with handles, and slow each step
_CACHED_TOKENS = 8_000_000
_CACHED_RUNS = 1000
_UNREAD_MESSAGES = 256
_UNREAD_CHARS = 20_000


def estimate_tokens(text: str) -> int:
    """A rough figure is enough: a provider that finds the conversation too long says so, and it is cut further."""
    return 4 + (len(text) if text.isascii() else len(text.encode())) // 4


def _attachment_tokens(attachment: Attachment) -> int:
    return attachment.size // 4 if attachment.media_type.startswith("text/") else _ATTACHMENT_TOKENS


def result_text(message: StoredMessage, repeating: bool) -> str:
    if message.outcome not in NO_ERROR:
        return tool_error_text(message.outcome, f"{message.text} {message.note}".strip())
    parts = (message.text if message.text.strip() else "(no output)", message.note, _REPEATING if repeating else "")
    return "\n\n".join(filter(None, parts))


@dataclass
class _Step:
    """A user's message, or a reply with all its results. It is kept or dropped whole, so no call loses its result."""

    messages: list[Message]
    pinned: bool = False
    handles: list[str] = field(default_factory=list)
    shrunk: bool = False
    stubbed: bool = False
    tokens: int = 0

    def measure(self) -> int:
        """Counts the step's tokens again, and returns how much the count grew."""
        before, self.tokens = self.tokens, 0
        for message in self.messages:
            self.tokens += estimate_tokens(message.text)
            if isinstance(message, AssistantMessage):
                self.tokens += sum(estimate_tokens(call.name + call.arguments) for call in message.calls)
                self.tokens += estimate_tokens(str(message.extra)) if message.extra else 0
            else:
                self.tokens += sum(map(_attachment_tokens, message.attachments))
        return self.tokens - before

    @property
    def attachments(self) -> list[Attachment]:
        return [each for message in self.messages for each in getattr(message, "attachments", ())]

    def detach(self) -> int:
        """Drops the attachments of the first message that has any."""
        for index, message in enumerate(self.messages):
            if not isinstance(message, AssistantMessage) and message.attachments:
                self.messages[index] = replace(message, text=f"{message.text}\n\n{_DETACHED}", attachments=())
                break
        return self.measure()

    def shrink(self, keep: int = 0) -> int:
        reply, *results = self.messages
        for index, (result, handle) in enumerate(zip(results, self.handles, strict=True)):
            stub = f'[Removed to save space: read_result(handle="{handle}")]'
            if (
                index >= keep
                and isinstance(result, ToolMessage)
                and not result.is_error
                and (len(result.text) > len(stub) or result.attachments)
            ):
                results[index], self.stubbed = replace(result, text=stub, attachments=()), True
        if isinstance(reply, AssistantMessage) and not keep:
            calls = (replace(call, arguments=_shortened(call.arguments)) for call in reply.calls)
            reply = replace(reply, calls=tuple(calls))
        self.messages, self.shrunk = [reply, *results], not keep
        return self.measure()


def _shortened(arguments: str) -> str:
    return arguments if len(arguments) <= _LONG_ARGUMENTS else '{"removed_to_save_space":true}'


class Window:
    def __init__(self) -> None:
        self.last_step, self.depth = "", 0
        self.tokens = 0
        self.ceiling: int | None = None  # learnt from a provider's refusal
        self.has_handles = False
        self.has_gaps = False
        self.has_waited = False  # a call was set aside
        self.request = ""  # the last message, if a user wrote it and not a parent agent
        self.instructions: dict[int, str] = {}  # of the latest turn, where they come from a function
        self.secrets: set[str] = set()
        self.occurrences: Counter[str] = Counter()  # of this turn's repeatable writes
        self.unanswered: dict[str, tuple[str, str]] = {}  # the tool and outcome of each call since the last answer
        self.is_chinese = False  # the user's language
        self._steps: list[_Step] = []
        self._pinned_tokens = 0
        self._attached: list[_Step] = []  # the steps that have attachments

    @property
    def messages(self) -> list[Message]:
        messages = [message for step in self._steps for message in step.messages]
        starts_with_reply = messages and isinstance(messages[0], AssistantMessage)  # which some providers refuse
        return [UserMessage("[The conversation so far:]"), *messages] if starts_with_reply else messages

    @property
    def weight(self) -> int:
        """The memory that it takes, in tokens."""
        return self.tokens + sum(each.size for step in self._attached for each in step.attachments) // 3

    def add_messages(self, stored: Sequence[StoredMessage], correction: str = "", repeating: bool = False) -> None:
        for message in stored:
            if message.role == "user":  # "ok" and a bare id are in no language
                self.is_chinese = is_chinese(message.text) or (self.is_chinese and len(message.text.split(None, 2)) < 3)
            if message.role != "tool" and message.note == transcript.HISTORY_NOTE:  # not pinned: it may be long
                self._add(
                    _Step([UserMessage(message.text) if message.role == "user" else AssistantMessage(message.text)])
                )
                continue
            attachments = message.attachments if isinstance(message, AttachedMessage) else ()
            if message.role == "user":
                self._add(_Step([UserMessage(message.text, attachments)], pinned=True))
                self._attached += self._steps[-1:] if attachments else ()
                self.occurrences.clear()
                self.request = message.text if message.trusted else ""
                continue
            self._add_result(message, attachments, repeating)
            self.has_handles |= "read_result(" in message.note
        if stored:
            self.tokens += self._steps[-1].measure()
        if self._holds_more_than(1):
            while self._holds_more_than(0.5) and self._detach_oldest():  # seldom, which keeps prompt caches warm
                pass
        if correction:
            self._add(_Step([UserMessage(correction)]))

    def _add_result(self, message: StoredMessage, attachments: tuple[Attachment, ...], repeating: bool) -> None:
        """Each call of the last reply gets one result. What comes after those is told as a message."""
        step, text = self._steps[-1], result_text(message, repeating)
        reply = step.messages[0]
        if message.role == "tool":
            self.unanswered[message.call_id] = (message.tool, message.outcome)
        self.has_waited |= message.role == "note"
        if isinstance(reply, AssistantMessage) and len(step.handles) < len(reply.calls):
            call, is_error = reply.calls[len(step.handles)], message.outcome not in NO_ERROR
            if attachments and not step.attachments:
                self._attached.append(step)
            step.messages.append(ToolMessage(call.id, call.name, text, is_error, attachments))
            step.handles.append(message.id)
            return
        if message.role == "tool":
            text = _LATE_RESULT.format(tool=message.tool, id=message.call_id, result=dumps(result_text(message, False)))
        self._add(_Step([UserMessage(text, attachments)]))
        self._attached += self._steps[-1:] if attachments else ()

    def add_reply(self, entry_id: str, body: dict[str, Any]) -> None:
        reply = body["reply"]
        calls = tuple(ToolCall(**call) for call in reply["calls"])
        self._add(_Step([AssistantMessage(reply["text"], calls, reply["extra"])]))
        self.last_step, self.depth = entry_id, self.depth + 1
        if not calls:
            self.unanswered.clear()
        self.secrets.update(body.get("secrets", ()))
        self.occurrences.update(body.get("repeatable", ()))

    def fit(self, budget: int) -> None:
        """Shortens the conversation.

        Old results become handles first, and only then are old steps dropped. User messages stay.
        """
        budget = min(budget, self.ceiling or budget)
        room = max(budget - self._pinned_tokens, budget // 4)
        if self.tokens - self._pinned_tokens <= room:
            return
        # Cutting well below the limit leaves the start unchanged for many steps, which keeps prompt caches warm.
        target = self._pinned_tokens + room * 3 // 4
        self.has_handles = True
        *old, last = [step for step in self._steps if not step.pinned]
        if isinstance(last.messages[0], UserMessage) and old and old[-1].handles:  # those results are still unread
            last = old.pop()
        recent, spared = 0, len(old)
        while spared and (recent := recent + old[spared - 1].tokens) < room // 8:
            spared -= 1
        for step in old[:spared]:
            if self.tokens > target and not step.shrunk:
                self.tokens += step.shrink()
        gone = set()
        surplus = {id(step) for step in [step for step in old if step.stubbed][:-_MOST_STUBBED_STEPS]}
        for step in old:
            if self.tokens > target or id(step) in surplus:
                self.tokens -= step.tokens
                gone.add(id(step))
        self._steps = [step for step in self._steps if id(step) not in gone]
        self._attached = [step for step in self._attached if id(step) not in gone and step.attachments]
        self.has_gaps |= bool(gone)
        if self.tokens - self._pinned_tokens > room:
            self.tokens += last.shrink(keep=max(1, len(last.handles) * room // (2 * last.tokens)))

    def squeeze(self) -> bool:
        """Shortens further, after a provider found the conversation too long. Returns False if nothing more can go."""
        before = self.tokens
        self.ceiling = self._pinned_tokens + (before - self._pinned_tokens) * 2 // 3
        self.fit(self.ceiling)
        return self.tokens < before or self._detach_oldest()

    def _holds_more_than(self, share: float) -> bool:
        """Whether the attachments exceed this share of what one request may carry."""
        sizes = [each.size for step in self._attached for each in step.attachments]
        return len(sizes) > share * MAX_ATTACHMENTS or sum(sizes) > share * MAX_ATTACHED_BYTES

    def _detach_oldest(self) -> bool:
        """Drops the oldest attachments. Returns False if only the newest message still has any."""
        self._attached = [step for step in self._attached if step.attachments]
        if sum(bool(getattr(each, "attachments", ())) for step in self._attached for each in step.messages) < 2:
            return False
        step = self._attached[0]
        grown = step.detach()
        self.tokens += grown
        self._pinned_tokens += grown if step.pinned else 0
        return True

    def _add(self, step: _Step) -> None:
        if self._steps and self._steps[-1].handles:  # its results have come since it was measured
            self.tokens += self._steps[-1].measure()
        self._steps.append(step)
        self.tokens += step.measure()
        self._pinned_tokens += step.tokens if step.pinned else 0


class Windows:
    """A cache of windows. An activity removes one while it uses it, so that a late attempt cannot corrupt it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: OrderedDict[str, Window] = OrderedDict()
        self._tokens = 0
        self._unread: OrderedDict[str, StoredMessage] = OrderedDict()

    def expect(self, stored: Sequence[StoredMessage]) -> None:
        """Caches new messages, so that the next step need not read them back if it runs on this worker."""
        whole = (each for each in stored if len(each.text) <= _UNREAD_CHARS and ATTACHED_NOTE not in each.note)
        self._unread.update({message.id: message for message in whole})
        while len(self._unread) > _UNREAD_MESSAGES:
            self._unread.popitem(last=False)

    async def take(
        self, run_id: str, last_step: str, new_messages: Sequence[str], budget: int
    ) -> tuple[Window, list[StoredMessage]]:
        """The window up to `last_step`, and the messages since."""
        window = self.drop(run_id) or Window()
        known = [self._unread.pop(each) for each in new_messages if each in self._unread]
        if window.last_step == last_step and len(known) == len(new_messages):
            return window, known
        cached = [window]  # a retried transaction must not get a window that is half updated

        def load(connection: Connection) -> tuple[Window, list[StoredMessage]]:
            window = _advance(connection, cached.pop() if cached else Window(), run_id, last_step, budget)
            return window, transcript.load_messages(connection, run_id, new_messages)

        return await self._store.read(load)

    def keep(self, run_id: str, window: Window) -> None:
        self.drop(run_id)
        self._kept[run_id] = window
        self._tokens += window.weight
        while self._tokens > _CACHED_TOKENS or len(self._kept) > _CACHED_RUNS:
            self.drop(next(iter(self._kept)))

    def drop(self, run_id: str) -> Window | None:
        window = self._kept.pop(run_id, None)
        self._tokens -= window.weight if window else 0
        return window


def _advance(connection: Connection, window: Window, run_id: str, last_step: str, budget: int) -> Window:
    if window.last_step == last_step:
        return window
    entries = transcript.branch(connection, run_id, last_step, window.depth)
    if window.last_step and (not entries or entries[0].parent_id != window.last_step):  # another branch
        window, entries = Window(), transcript.branch(connection, run_id, last_step)
    for start in range(0, len(entries), 100):
        batch = entries[start : start + 100]
        ids = [each for entry in batch for each in entry.body["messages"]]
        stored = iter(transcript.load_messages(connection, run_id, ids))
        for entry in batch:
            body = entry.body
            window.add_messages([next(stored) for _ in body["messages"]], body["correction"], body["repeating"])
            window.fit(budget)
            window.add_reply(entry.id, body)
    return window
