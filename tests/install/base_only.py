"""Run as a program, in which only what the base install brings can be imported. It prints what it found as JSON."""

import asyncio
import importlib
import json
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def brought_by(requirements, extras=()):
    for each in map(Requirement, requirements):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield canonicalize_name(each.name)
            yield from brought_by(metadata.requires(each.name) or (), each.extras)


BASE = {"surecall", *brought_by(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])}


def hide_the_rest():
    for module, owners in metadata.packages_distributions().items():
        if BASE.isdisjoint(map(canonicalize_name, owners)) and module != "__pycache__":
            sys.modules[module] = None
    for module in ("opentelemetry.sdk", "opentelemetry.exporter"):  # they share a package with the API
        sys.modules[module] = None


def unimportable():
    for file in sorted((ROOT / "surecall").rglob("*.py")):
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if "migrations" not in name and "__main__" not in name:
            try:
                importlib.import_module(name)
            except ImportError:
                yield name


async def use():
    import surecall
    from surecall import Agent, Client, MCPServers, Router, Worker, tool
    from surecall.codec import AESGCMCodec
    from surecall.demo import demo_agent
    from surecall.local.ollama import OllamaServer
    from surecall.local.programs import find_program
    from surecall.testing import ScriptedModel, approve, call
    from surecall.testing.temporal.server import Server
    from surecall.testing.temporal.service import connect
    from surecall.tools.ops import Toolkit

    @tool(effect="dangerous")
    def refund(order_id: str) -> list[int]:
        """Pay money back."""
        return [80]

    agent = Agent(name="shop", model=ScriptedModel(call("refund", order_id="7"), "Done."), tools=[refund])
    async with Worker(temporal := connect(Server()), agent):
        run = await Client(temporal, "shop").start("Refund 7.")
        await approve(run)
        yield "run", (await run.wait()).calls[0].outcome

    features = {
        "router": lambda: Router().compile([refund.card]),
        "mcp": lambda: MCPServers({"mcpServers": {"a": {"command": "true"}}}).open(),
        "langchain": lambda: surecall.from_langchain,
        "encryption": AESGCMCodec,
        "demo": lambda: demo_agent().__aenter__(),
        "sql": lambda: Toolkit(sql={"url": "sqlite://", "tables": ["a"]}).tools(),
        "local": lambda: find_program("ollama"),
        "local model": lambda: OllamaServer()._import(Path(), "a/b", "c"),
    }
    for name, feature in features.items():
        try:
            await feature()
        except surecall.SurecallError as error:
            yield name, str(error)


async def main():
    hide_the_rest()
    print(json.dumps({"base": sorted(BASE), "unimportable": [*unimportable()], **{k: v async for k, v in use()}}))


if __name__ == "__main__":
    asyncio.run(main())
