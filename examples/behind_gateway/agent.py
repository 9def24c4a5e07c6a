"""An existing agent, which imports nothing of Surecall. Run `python agent.py MESSAGE` in this folder."""

import asyncio
import os
import sys

from agents import Agent, RunConfig, Runner
from agents.mcp import MCPServerStdio

# Without the gateway, this would be ["python", "payments.py"].
COMMAND = ["surecall", "mcp", "--config", "mcp.json", "--guards", "guards.yaml", "--user", "li", "--wait", "5"]


async def main(message: str) -> None:
    settings = {name: value for name, value in os.environ.items() if name.startswith(("SURECALL_", "TEMPORAL_"))}
    process = {"command": COMMAND[0], "args": COMMAND[1:], "env": settings}
    # The gateway's first start may have to install Temporal.
    async with MCPServerStdio(process, client_session_timeout_seconds=120) as payments:
        agent = Agent("Support", model="gpt-4o", mcp_servers=[payments])
        print((await Runner.run(agent, message, run_config=RunConfig(tracing_disabled=True))).final_output)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
