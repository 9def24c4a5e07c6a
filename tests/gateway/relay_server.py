"""An MCP server on stdio that lists the tools in a file, and answers each call with the result in another."""

import json
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
(FOLDER / "tools.json").stat()  # without it, the server does not start


def respond(method, params):
    match method:
        case "initialize":
            info = {"name": "relay", "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            return {"result": {"tools": json.loads((FOLDER / "tools.json").read_text())}}
        case "tools/call":
            (FOLDER / "arguments.json").write_text(json.dumps(params.get("arguments")))
            return {"result": json.loads((FOLDER / "result.json").read_text())}
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        response = respond(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
