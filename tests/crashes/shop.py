"""An agent whose tools keep their books in a folder, where a test in another process can read them."""

import time
from pathlib import Path

from surecall import Agent, ToolContext, ToolError, tool

KINDS = ("plain", "idempotent", "checked")


class Books:
    def __init__(self, folder):
        self.folder = Path(folder)

    def add(self, page, line):
        with (self.folder / page).open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    def lines(self, page):
        path = self.folder / page
        return sorted(path.read_text(encoding="utf-8").split()) if path.exists() else []


def shop(name, folder):
    """A call's first attempt stalls `before` or `after` it pays, until the folder has a page named `go`."""
    books = Books(folder)

    def pay(ctx, order, stall, accepts=lambda: True):
        def reach(place):
            if place == stall and ctx.attempt == 1:
                books.add("stalled", order)
                while not books.lines("go"):
                    time.sleep(0.05)

        reach("before")
        if accepts():
            books.add("paid", order)
        reach("after")
        books.add("ended", order)
        if order not in books.lines("paid"):
            raise ToolError("too late", retryable=True)
        return f"receipt of attempt {ctx.attempt}"

    @tool(effect="write", timeout=3600)
    def plain(ctx: ToolContext, order: str, stall: str) -> str:
        """Pay."""
        return pay(ctx, order, stall)

    @tool(effect="write", timeout=3600, idempotent=True)
    def idempotent(ctx: ToolContext, order: str, stall: str) -> str:
        """Pay, unless this key has."""

        def is_new_key():
            books.add("keys", ctx.idempotency_key)
            return books.lines("keys").count(ctx.idempotency_key) == 1

        return pay(ctx, order, stall, is_new_key)

    @tool(effect="write", timeout=3600, check=lambda order: order in books.lines("paid"), settles_after=5)
    def checked(ctx: ToolContext, order: str, stall: str) -> str:
        """Pay, unless the deadline has passed."""
        return pay(ctx, order, stall, lambda: time.time() < ctx.deadline.timestamp())

    @tool(effect="dangerous")
    def dangerous(ctx: ToolContext, order: str) -> str:
        """Pay, once approved."""
        return pay(ctx, order, "")

    return Agent(name=name, tools=[plain, idempotent, checked, dangerous])
