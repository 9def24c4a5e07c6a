"""A LangGraph loop whose tool calls are guarded. Run `python with_langgraph.py TICKET MESSAGE_ID MESSAGE`."""

import asyncio
import os
import sys

import temporalio.client
from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import surecall


async def guarded_tools(ticket: str, message_id: str, message: str) -> list[BaseTool]:
    temporal = await temporalio.client.Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    session = await surecall.Client(temporal, "shop").session(ticket, user="li")
    await session.say(message, id=message_id)  # after a restart, the same id keeps it the same turn
    return await session.langchain_tools()


async def main(ticket: str, message_id: str, message: str) -> None:
    tools = await guarded_tools(ticket, message_id, message)
    model = ChatOpenAI(model="gpt-4o").bind_tools(tools)

    async def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node("think", think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    state = await graph.compile().ainvoke({"messages": [("user", message)]})
    print(state["messages"][-1].text)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
