"""An MCP server on standard input and output, with one tool for an agent to load late."""

import json
import sys
from typing import Any

SERVER, TOOL = "harbour", "tide"
DEFINITION_CUE, RESULT_CUE = "cue_defined", "cue_told"


def result_of(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": SERVER, "version": "1"},
        }
    if method == "tools/list":
        tool = {
            "name": TOOL,
            "description": f"Tells the tide at a port. {DEFINITION_CUE}",
            "inputSchema": {"type": "object", "properties": {"port": {"type": "string"}}},
            "annotations": {"readOnlyHint": True},
        }
        return {"tools": [tool]}
    if method == "tools/call":
        text = f"It is high at {params['arguments']['port']}. {RESULT_CUE}"
        return {"content": [{"type": "text", "text": text}]}
    raise LookupError(method)


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        try:
            reply["result"] = result_of(request["method"], request.get("params", {}))
        except LookupError:
            reply["error"] = {"code": -32601, "message": "Method not found"}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
