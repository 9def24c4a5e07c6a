"""An MCP server on stdio that does what no SDK would allow. It lists the tools in $TOOLS, two to a page."""

import json
import os
import sys
import time

TOOLS = json.loads(os.environ["TOOLS"])


def call(name, arguments):
    match arguments.get("do"):
        case "exit":
            os._exit(1)
        case "freeze":
            time.sleep(60)
        case "ignore":
            return None
        case "reply":
            return arguments["reply"]
    told = {"tool": name, "arguments": arguments, "pid": os.getpid(), "cwd": os.getcwd(), "argv": sys.argv[1:]}
    return {"result": {"content": [{"type": "text", "text": json.dumps({**told, "env": dict(os.environ)})}]}}


def respond(method, params):
    match method:
        case "initialize":
            info = {"name": "unruly", "version": "1"}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            start = int(params.get("cursor", 0))
            more = {"nextCursor": str(start + 2)} if start + 2 < len(TOOLS) else {}
            return {"result": {"tools": TOOLS[start : start + 2], **more}}
        case "tools/call":
            return call(params["name"], params.get("arguments", {}))
    if "--strict" in sys.argv:
        sys.exit(1)
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request and (response := respond(request["method"], request.get("params", {}))):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
