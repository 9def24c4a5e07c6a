"""An OpenAI Agents loop whose tool calls are guarded. Run `python with_openai_agents.py TICKET MESSAGE_ID MESSAGE`."""

import asyncio
import json
import os
import sys

import temporalio.client
from agents import Agent, FunctionTool, RunConfig, Runner
from agents.tool_context import ToolContext

import surecall

TEMPORAL = os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233")


async def guarded_tools(ticket: str, message_id: str, message: str) -> list[FunctionTool]:
    session = await surecall.Client(await temporalio.client.Client.connect(TEMPORAL), "shop").session(ticket, user="li")
    await session.say(message, id=message_id)  # after a restart, the same id keeps it the same turn

    async def call(ctx: ToolContext, arguments: str) -> str:
        return (await session.call(ctx.tool_name, json.loads(arguments or "{}"), id=ctx.tool_call_id)).text

    tools = await session.tools()
    return [FunctionTool(t.name, t.description, t.parameters, call, strict_json_schema=False) for t in tools]


async def main(ticket: str, message_id: str, message: str) -> None:
    agent = Agent("Support", model="gpt-4o", tools=await guarded_tools(ticket, message_id, message))
    print((await Runner.run(agent, message, run_config=RunConfig(tracing_disabled=True))).final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
