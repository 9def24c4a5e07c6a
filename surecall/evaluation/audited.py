"""Turning an audited run into a case."""

import sys
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import Any

import yaml
from sqlalchemy import Connection

from surecall._utils.text import dumps, structured
from surecall.agent import BUILT_IN_TOOLS
from surecall.evaluation.cases import NO_CALL
from surecall.evaluation.matching import JSON_NUMBER
from surecall.guards.secrets import MASK
from surecall.protocol.errors import SurecallError
from surecall.protocol.payloads import SUCCEEDED, tool_error_text
from surecall.store import audit, runs, transcript


@dataclass
class _Call:
    tool: str
    arguments: Any
    outcome: str = ""
    result: Any = None
    valid: bool = False

    def written(self) -> dict[str, Any]:
        """A masked secret cannot be compared."""
        arguments = {name: _literal(value) for name, value in self.arguments.items() if MASK not in dumps(value)}
        result = {} if self.result is None or self.outcome == "rejected" else {"result": self.result}
        return {"tool": self.tool, "arguments": arguments, **result}


@dataclass
class _Turn:
    replies: list[list[_Call]] = field(default_factory=list)

    def written(self, say: str) -> dict[str, Any]:
        """What a person rejected must not happen. What the checks refused is left out."""
        expect, never = list[Any](), list[Any]()
        for reply in self.replies:
            calls = [call for call in reply if call.valid and call.tool not in BUILT_IN_TOOLS]
            never += [call.written() for call in calls if call.outcome == "rejected"]
            wanted = [call.written() for call in calls if call.outcome != "rejected"]
            expect += [{"any_order": wanted}] if len(wanted) > 1 else wanted
        return {"say": say, "expect": expect or NO_CALL, **({"never": never} if never else {})}


def case_of_run(connection: Connection, name: str, zone: tzinfo | None) -> dict[str, Any]:
    run = runs.find(connection, name)
    if run is None:
        raise SurecallError(f"There is no run {name} in the store: see `surecall runs`.")
    records, requests = audit.records(connection, run.id), transcript.requests(connection, run.root_id)
    said = [requests[each.data["message_id"]] for each in records if each.kind == "message"]
    turns = [turn.written(say) for turn, say in zip(_turns(records), said, strict=False) if turn.replies]
    if not turns:
        raise SurecallError(f"No model has replied in run {name}, so there is nothing to expect.")
    return {
        "id": run.workflow_id,
        "kind": "audited",
        "today": str(datetime.fromtimestamp(run.started_at, zone).date()),
        "user": run.user,
        "roles": run.roles,
        **({"tenant": run.tenant} if run.tenant else {}),
        **(turns[0] if len(turns) == 1 else {"turns": turns}),
    }


def _turns(records: list[audit.Record]) -> list[_Turn]:
    turns, calls = [_Turn()], dict[str, _Call]()
    for record in records:
        data, call = record.data, calls.get(record.call_id)
        if record.kind == "replied":
            turns[-1].replies.append([])
        elif record.kind == "answered":
            turns.append(_Turn())
        elif record.kind == "proposed" and turns[-1].replies and "undoes" not in data:
            calls[record.call_id] = _Call(record.tool, data["arguments"])
            turns[-1].replies[-1].append(calls[record.call_id])
        elif call and record.kind == "validated":
            call.valid = data["outcome"] == "ok" and not data.get("repeat") and isinstance(call.arguments, dict)
        elif call and record.kind == "edited":
            call.arguments = data["arguments"]
        elif call and record.kind == "returned" and data["outcome"] == "ok":
            call.result = structured(data["result"])
        elif call and record.kind == "settled" and data["outcome"] not in SUCCEEDED:
            call.outcome, call.result = data["outcome"], tool_error_text(data["outcome"], data["message"])
    return turns


def _literal(value: Any) -> Any:
    """An object could pass for a matcher."""
    return {"equals": value} if not isinstance(value, str) and "{" in dumps(value) else value


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Quotes what would be read back as a number, and what a terminal must be shown as escapes."""
        bare = data.isprintable() and not JSON_NUMBER.fullmatch(data) and data.lower() not in ("true", "false", "null")
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if bare else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(case: dict[str, Any]) -> str:
    return yaml.dump([case], Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=sys.maxsize)
