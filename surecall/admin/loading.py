"""Finding the agent that `module:agent` names."""

import asyncio
import importlib
import os
import sys
import traceback

from surecall.agent import Agent, open_tools
from surecall.protocol.errors import SurecallError
from surecall.tools.declaration import AnyTool


def load_agent(spec: str) -> Agent:
    """Looks in the current folder first, or in the module's own if its path leads elsewhere."""
    module_name, _, attribute = spec.rpartition(":")
    if not module_name or not attribute:
        raise SurecallError(f"{spec!r} does not name an agent: write module:agent, such as shop:agent for shop.py")
    folder, module_name = os.getcwd(), module_name.removesuffix(".py")
    if module_name.startswith(("/", "~", "../")):
        folder, module_name = os.path.split(os.path.abspath(os.path.expanduser(module_name)))
    module_name = module_name.removeprefix("./").replace("/", ".")
    sys.path.insert(0, folder)
    try:
        module = importlib.import_module(module_name)
    except SurecallError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise SurecallError(
                f"there is no module {module_name} in {folder}: run this in the folder that holds it"
            ) from None
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, SyntaxError) else f" ({frame.filename}, line {frame.lineno})"
        raise SurecallError(f"importing {module_name} failed; mend {type(error).__name__}: {error}{place}") from error
    agent = getattr(module, attribute, None)
    if not isinstance(agent, Agent):
        found = [f"{module_name}:{name}" for name, value in vars(module).items() if isinstance(value, Agent)]
        cure = f"use {' or '.join(found)}" if found else f"define {attribute} = Agent(…) there"
        raise SurecallError(f"{module_name} has no Agent named {attribute}: {cure}")
    return agent


def list_tools(agent: Agent) -> list[AnyTool]:
    """To be read, not called: their sources are closed again."""

    async def listed() -> list[AnyTool]:
        async with open_tools(agent) as tools:
            return list(tools.values())

    return asyncio.run(listed())
