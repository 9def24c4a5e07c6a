"""A Pydantic AI loop whose tool calls are guarded. Run `python with_pydantic_ai.py TICKET MESSAGE_ID MESSAGE`."""

import asyncio
import os
import sys
from typing import Any

import temporalio.client
from pydantic_ai import Agent, RunContext, Tool

import surecall


async def guarded_tools(ticket: str, message_id: str, message: str) -> list[Tool]:
    temporal = await temporalio.client.Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    session = await surecall.Client(temporal, "shop").session(ticket, user="li")
    await session.say(message, id=message_id)  # after a restart, the same id keeps it the same turn

    async def call(ctx: RunContext, /, **arguments: Any) -> str:
        return (await session.call(ctx.tool_name, arguments, id=ctx.tool_call_id)).text

    return [Tool.from_schema(call, t.name, t.description, t.parameters, takes_ctx=True) for t in await session.tools()]


async def main(ticket: str, message_id: str, message: str) -> None:
    agent = Agent("openai-chat:gpt-4o", tools=await guarded_tools(ticket, message_id, message))
    print((await agent.run(message)).output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
