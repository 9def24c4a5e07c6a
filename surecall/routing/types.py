"""What the router is given and what it answers."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

USUAL_TOOLS = 10
MOST_TOOLS = 50  # for a request of several parts, unless the user has set a limit


@dataclass(frozen=True, slots=True)
class ToolCard:
    """All that the router knows of a tool."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    requests: Sequence[str] = ()  # example requests, in any language
    group: str | None = None
    needs: Sequence[str] = ()  # tools to offer along with this one
    pinned: bool = False
    is_read: bool = False  # known to change nothing
    sources: Sequence[str] = ()  # tools that its arguments may come from


@dataclass(frozen=True, slots=True)
class RouteQuery:
    request: str
    limit: int = USUAL_TOOLS
    earlier: Sequence[str] = ()  # the conversation before this request, oldest first
    recent_tools: Sequence[str] = ()  # tools called in earlier turns, oldest first
    allowed: Set[str] | None = None  # what this run may use; None is everything
    offered: Sequence[str] = ()  # the list that the model had last, in its order
    ceiling: int = 0  # a request of several parts may exceed `limit`, up to this


@dataclass(frozen=True, slots=True)
class Offer:
    tool: str
    why: str


@dataclass(frozen=True, slots=True)
class Routed:
    offers: list[Offer]  # best first, unless the query had `offered`: then those keep their order
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None


@dataclass(frozen=True, slots=True)
class Intent:
    """One thing to look for: the request, a part of it, or something said before."""

    text: str
    weight: float = 1.0  # how much its best tools count beside the other intents'
    label: str = "the request"  # names it in the audit, where a quotation might hold a secret
    is_past: bool = False  # said before this turn, so no reason to change the list
    is_clause: bool = False  # read along with the clauses beside it
