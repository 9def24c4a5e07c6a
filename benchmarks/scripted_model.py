"""A chat-completions server that answers at once, unless the script is `slow`: python -m benchmarks.scripted_model PORT

The user's message names a script. The answer counts the calls and the characters of results that the model was sent,
so a runtime that skips work gives a wrong answer.
"""

import asyncio
import json
import re
import sys
import uuid
from typing import Any

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from benchmarks.contenders.shared import MODEL, page

SLOW_REPLY_SECONDS = 10
Json = dict[str, Any]
Call = tuple[str, Json]


def answer(calls: int, characters: int) -> str:
    return f"{calls} calls, {characters} characters"


def next_turn(messages: list[Json]) -> list[Call] | str:
    script = _text(next(each for each in messages if each["role"] == "user")).split(maxsplit=2)
    results = [_text(each) for each in messages if each["role"] == "tool"]
    done = len(results)
    steps: dict[int, list[Call]]  # by the number of calls that are done
    match script:
        case ["short", first, others]:
            lookups = [("look_up", {"order_id": order}) for order in (first, *others.split())]
            steps = {0: lookups, len(lookups): [("ship", {"order_id": first})]}
        case ["slow", first, second]:
            steps = {0: [("look_up", {"order_id": order}) for order in (first, second)]}
        case ["ship" | "refund" as tool, order]:
            steps = {0: [(tool, {"order_id": order})]}
        case ["pay", "into", path]:
            steps = {0: [("pay", {"path": path})]}
        case ["export_text" | "export_rows" | "yield_rows" as tool, size, path]:
            steps = {0: [(tool, {"size": int(size), "path": path})]}
        case ["add_up", size, path]:
            steps = {0: [("yield_rows", {"size": int(size), "path": path})]}
            if done == 1:
                handle = re.findall(r'handle="(\w+)"', results[0])[0]
                steps[1] = [("read_result", {"handle": handle, "aggregate": "sum", "field": "cents"})]
            elif done:
                return f"2 calls, {json.loads(results[1])['sum']} cents"
        case ["read", pages]:
            if results:  # old steps may have left the context, so the last call says how far it is
                done = json.loads(messages[-2]["tool_calls"][0]["function"]["arguments"])["number"]
                if results[-1] != page(done):
                    return f"page {done} is wrong: {results[-1][:200]}"
            steps = {done: [("read_page", {"number": done + 1})]} if done < int(pages) else {}
        case _:
            return f"there is no script for {script}"
    return steps.get(done) or answer(done, sum(map(len, results)))


def _text(message: Json) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _completion(turn: list[Call] | str) -> Json:
    message: Json = {"role": "assistant", "content": turn}
    if not isinstance(turn, str):
        functions = ({"name": name, "arguments": json.dumps(arguments)} for name, arguments in turn)
        calls = [{"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": each} for each in functions]
        message |= {"content": None, "tool_calls": calls}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 1,
        "model": MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    body = await Request(scope, receive).json()
    if any(each["role"] == "user" and _text(each).startswith("slow ") for each in body["messages"][:2]):
        await asyncio.sleep(SLOW_REPLY_SECONDS)
    await JSONResponse(_completion(next_turn(body["messages"])))(scope, receive, send)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), lifespan="off", access_log=False, timeout_keep_alive=600)
