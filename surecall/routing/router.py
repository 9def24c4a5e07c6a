"""The router as an agent declares it. Its graph is imported only when it is compiled."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from surecall._utils.extras import needs_extra
from surecall.models.types import Model
from surecall.routing.options import RouterOptions
from surecall.routing.types import ToolCard

if TYPE_CHECKING:
    from surecall.routing.graph import CompiledRouter


@dataclass(frozen=True, slots=True, kw_only=True)
class Router(RouterOptions):
    """How an agent's tools are chosen for each user turn. No model is called unless an option asks for it."""

    async def compile(self, cards: Sequence[ToolCard], model: Model | None = None) -> "CompiledRouter":
        """Index the tools and build the graph. Without `model`, the steps that would ask one do nothing."""

        def build() -> "CompiledRouter":
            otherwise = f"offer them all with Agent(max_tools={len(cards)})" if len(cards) <= 120 else ""
            with needs_extra("router", f"Choosing among {len(cards)} tools", otherwise):
                from surecall.routing.graph import CompiledRouter

            return CompiledRouter(self, cards, model)

        return await asyncio.to_thread(build)
