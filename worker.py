"""What a deployment starts. Copy it, and put your own tools in place of this one."""

import asyncio
from datetime import datetime

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from surecall import Agent, SurecallError, ToolContext, Worker, tool
from surecall.telemetry import configured


@tool(effect="read")
def current_time(ctx: ToolContext) -> datetime:
    """Tell the time. Use when the user asks what time it is."""
    return datetime.now(ctx.timezone)


agent = Agent(name="assistant", tools=[current_time])  # its model is SURECALL_MODEL


async def main() -> None:
    config = ClientConfig.load_client_connect_config()
    config.setdefault("target_host", "127.0.0.1:7233")
    await Worker(await Client.connect(**config), agent).run()


if __name__ == "__main__":
    try:
        with configured():
            asyncio.run(main())
    except SurecallError as error:
        raise SystemExit(f"error: {error}") from None
