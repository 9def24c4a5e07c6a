"""Releases of an agent: its rules as data, and the pure rules by which workers of several releases share its calls."""

from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, Field

from surecall._utils.text import digest
from surecall.protocol.calls import ApprovalRule
from surecall.protocol.payloads import Effect

FINGERPRINT_CHARS = 12

# In the order of a page.
Kind = Literal[
    "roles",
    "grounded",
    "allow",
    "deny",
    "guard",
    "validator",
    "validate",
    "approval",
    "preview",
    "key",
    "repeats",
    "repeatable",
    "limit",
    "lock",
    "idempotent",
    "check",
    "undo",
    "undo_unasked",
    "untrusted",
]


class _Part(BaseModel, extra="forbid"):
    """A misspelt field in a description's file must not be read as a rule that was never there."""

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Hook(_Part):
    name: str
    doc: str = ""
    fingerprint: str


class Rule(_Part):
    kind: Kind
    of: str = ""  # the parameter that it guards, or the name of a limit
    values: list[str] = []  # roles, sources, listed values, trusted fields, or the parameters of a key, lock or `per`
    sum: str | Hook | None = None  # what a limit adds up, or what an approval depends on
    amount: Decimal | None = Field(None, ge=0)  # a limit's ceiling, or from where on an approval is needed
    seconds: float | None = None
    hook: Hook | None = None
    approval: ApprovalRule | None = None

    @property
    def hooks(self) -> list[Hook]:
        return [each for each in (self.hook, self.sum) if isinstance(each, Hook)]

    @property
    def meaning(self) -> dict[str, Any]:
        """Without the names and docstrings of its hooks."""
        return self.plain() | {name: it.fingerprint for name, it in self if isinstance(it, Hook)}


class ToolDescription(_Part):
    name: str
    purpose: str = ""
    effect: Effect
    was: list[str] | None = None
    server: str = ""  # the MCP server that has it
    agent: str = ""  # to which it hands a request
    batch_of: str = ""  # the tool of which it makes many calls
    rules: list[Rule] = []
    parameters: dict[str, Any]

    def of_kind(self, *kinds: Kind) -> list[Rule]:
        return [each for each in self.rules if each.kind in kinds]

    @property
    def key(self) -> list[str]:
        return [path for rule in self.of_kind("key") for path in rule.values]


class Description(_Part):
    agent: str
    dry_run: bool = False
    policy: Hook | None = None
    check_answer: Hook | None = None
    tools: list[ToolDescription]
    agents: list["Description"] = []  # those that work for it

    @cached_property
    def release(self) -> str:
        return digest(self.plain())[:FINGERPRINT_CHARS]

    @cached_property
    def by_name(self) -> dict[str, ToolDescription]:
        return {each.name: each for each in self.tools}

    @cached_property
    def shared_rules(self) -> tuple[bool, str]:
        """What also holds for the calls of the agents that work for it."""
        return self.dry_run, self.policy.fingerprint if self.policy else ""

    @cached_property
    def rules_by_tool(self) -> dict[str, str]:
        """A hash of all that decides a call of each tool."""
        return {
            tool.name: digest(
                self.shared_rules,
                tool.model_dump(mode="json", include={"effect", "was", "agent", "batch_of", "parameters"}),
                [each.meaning for each in tool.rules],
            )
            for tool in self.tools
        }

    def family(self) -> dict[str, "Description"]:
        return {self.agent: self} | {name: it for child in self.agents for name, it in child.family().items()}


class KnownTool(_Part):
    was: list[str] = []
    key: list[str] = []
    parameters: list[str] = []


class Lineage(_Part):
    """Every tool that an agent has had. The store keeps it, so that a rename outlasts its `was=` and a rollback."""

    tools: dict[str, KnownTool] = {}

    def including(self, description: Description) -> "Lineage":
        tools = dict(self.tools)
        for tool in description.tools:
            earlier = self.tools[tool.name].was if tool.name in self.tools and tool.was != [] else []
            was, parameters = list(dict.fromkeys([*earlier, *(tool.was or ())])), sorted(tool.parameters["properties"])
            tools[tool.name] = KnownTool(was=was, key=tool.key, parameters=parameters)
        return Lineage(tools=tools)

    def names_of(self, tool: str) -> list[str]:
        """Its own name, and then its earlier ones."""
        names = [tool]
        for name in names:
            names += [each for each in (self.tools[name].was if name in self.tools else ()) if each not in names]
        return names

    def relatives(self, tool: str) -> list[str]:
        """Also the names that it had in releases that were rolled back."""
        return list(dict.fromkeys([*self.names_of(tool), *self._later_names.get(tool, ())]))

    @cached_property
    def _later_names(self) -> dict[str, list[str]]:
        later: dict[str, list[str]] = {}
        for name in self.tools:
            for earlier in self.names_of(name)[1:]:
                later.setdefault(earlier, []).append(name)
        return later

    def resolve(self, name: str, among: Collection[str]) -> str | None:
        """Which of these tools a call of that name means. After tools were merged and parted again, none."""
        if name in among:
            return name
        found = [each for each in self.relatives(name) if each in among]
        return found[0] if len(found) == 1 else None

    def suspected_renames(self, description: Description, in_use: Collection[str] = ()) -> Iterator[tuple[str, str]]:
        """Pairs each new write with a vanished tool that had the same key, or is `in_use` with the same parameters."""
        after = self.including(description)
        kept = {name for tool in description.tools for name in after.relatives(tool.name)}
        vanished = {name: known for name, known in self.tools.items() if name not in kept}
        for tool in description.tools:
            is_unexplained = tool.name not in self.tools and tool.was is None and tool.effect != "read"
            for name, known in vanished.items() if is_unexplained else ():
                is_alike = name in in_use and set(known.parameters) <= set(tool.parameters["properties"])
                if is_alike or (known.key and known.key == tool.key):
                    yield name, tool.name


class Current(_Part):
    """The release whose rules hold now."""

    number: int  # counts the changes of release, rollbacks included
    since: float
    description: Description
    lineage: Lineage
    trial: str = ""  # the scope in which trial writes count. It lasts until a release is no dry run

    def hands_back(self, own: Description, tool: str | None) -> bool:
        """Whether a worker of that release must leave a call of this tool to others. None is a step of the model."""
        ours, theirs = own.rules_by_tool, self.description.rules_by_tool
        if own.release == self.description.release:
            return False
        if tool is None:
            return (ours, own.check_answer) != (theirs, self.description.check_answer)
        return ours.get(tool) != theirs.get(tool)


def succeeding(current: Current | None, description: Description, now: float) -> Current:
    number, lineage, trial = (current.number + 1, current.lineage, current.trial) if current else (1, Lineage(), "")
    trial = (trial or digest(description.agent, number)[:FINGERPRINT_CHARS]) if description.dry_run else ""
    return Current(
        number=number, since=now, description=description, lineage=lineage.including(description), trial=trial
    )


def newest(first_seen: Mapping[str, float]) -> str:
    """Of the releases that have a live worker. Restarting an old worker does not make its release new."""
    return max(first_seen, key=lambda release: (first_seen[release], release), default="")
