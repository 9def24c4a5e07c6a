"""A LangGraph loop under Temporal's plugin: one activity for the model and for each call, and messages as dicts."""

import json
import operator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import convert_to_openai_messages
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from temporalio import workflow
from temporalio.client import Client
from temporalio.langgraph import LangGraphPlugin, graph
from temporalio.worker import Worker

from benchmarks.contenders.shared import MODEL, MOST_STEPS, TOOL_TIMEOUT, TOOLS, WORKER_OPTIONS

_tools = {name: tool(function) for name, function in TOOLS.items()}
_model = ChatOpenAI(model=MODEL, max_retries=0, use_responses_api=False).bind_tools(list(_tools.values()))


class State(TypedDict):
    messages: Annotated[list[Any], operator.add]


class Call(TypedDict):
    id: str
    function: dict[str, str]


async def ask_model(state: State) -> State:
    return {"messages": convert_to_openai_messages([await _model.ainvoke(state["messages"])])}


async def run_tool(state: Call) -> State:
    result = await _tools[state["function"]["name"]].ainvoke(json.loads(state["function"]["arguments"]))
    return {"messages": [{"role": "tool", "tool_call_id": state["id"], "content": result}]}


async def fan_out(state: State) -> list[Send] | str:
    return [Send("run_tool", call) for call in state["messages"][-1].get("tool_calls", ())] or END


@workflow.defn(name="Agent", sandboxed=False)
class Loop:
    @workflow.run
    async def run(self, request: str) -> str:
        start = {"messages": [{"role": "user", "content": request}]}
        state = await graph("shop").compile().ainvoke(start, {"recursion_limit": MOST_STEPS})
        return str(state["messages"][-1]["content"])


async def worker(address: str, queue: str) -> Worker:
    loop = StateGraph(State)
    loop.add_node(ask_model, metadata={"execute_in": "activity"})
    loop.add_node(run_tool, metadata={"execute_in": "activity"})
    loop.add_edge(START, "ask_model")
    loop.add_conditional_edges("ask_model", fan_out, ["run_tool", END])
    loop.add_edge("run_tool", "ask_model")
    plugin = LangGraphPlugin(graphs={"shop": loop}, default_activity_options={"start_to_close_timeout": TOOL_TIMEOUT})
    return Worker(await Client.connect(address), task_queue=queue, workflows=[Loop], plugins=[plugin], **WORKER_OPTIONS)
