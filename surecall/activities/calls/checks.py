"""The checks of one call's arguments. They are user code, so they run in activities, and are bounded."""

import functools
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from surecall._utils.text import clip, dumps
from surecall.guards.canonical import canonical
from surecall.guards.parameter_guards import Grounded
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.context import ToolContext
from surecall.protocol.messages import ApprovalRule, Call, RunRef
from surecall.protocol.option_checks import seconds
from surecall.store import transcript
from surecall.store.audit import RunNotFound
from surecall.tools.declaration import AnyTool, bind_hook
from surecall.tools.faults import classify
from surecall.tools.invoking import invoke
from surecall.tools.options import Approval
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.masking import mask

HOOK_SECONDS = 10
_QUICK_CHARS = 2000  # checking less than this takes less time than starting a thread for it


@dataclass(frozen=True)
class Arguments:
    given: dict[str, Any]  # as the model sent them
    exact: dict[str, Any]  # what is approved and run: canonical for a write, as given for a read
    shown: dict[str, Any]  # the same, with secrets masked
    secrets: list[str]

    @staticmethod
    def inline(call: Call) -> "Arguments":
        return Arguments(call.arguments if call.given is None else call.given, call.arguments, call.arguments, [])


@dataclass(frozen=True)
class Checked:
    arguments: Arguments
    values: dict[str, Any]  # for the function
    canonical: dict[str, Any]
    to_ground: list[tuple[str, Any]]


def load_arguments(connection: Connection, run_id: str, call: Call) -> Arguments:
    if not call.stored:
        return Arguments.inline(call)
    body = transcript.load_artifact(connection, run_id, call.stored)
    if body is None:
        raise RunNotFound(connection, run_id)
    return Arguments(**json.loads(body))


async def check_values(tool: AnyTool, text: str, run: RunRef, ctx: ToolContext, secrets: Collection[str]) -> Checked:
    """Roles, types, validators, and the lists of allowed and denied values."""
    if reason := tool.forbidden_to(run.roles, run.read_only):
        raise Refusal("permission", reason)
    check = functools.partial(_check_values, tool, text, ctx, secrets)
    is_quick = not tool.parameters.runs_user_code and len(text) < _QUICK_CHARS
    checked: Checked = await _user_code(check, is_quick)
    return checked


def _check_values(tool: AnyTool, text: str, ctx: ToolContext, known: Collection[str]) -> Checked:
    schema = tool.parameters.schema
    given = decode_arguments(text, schema)
    values = tool.parameters.validate(given, ctx)
    to_ground = []
    for name, value in values.items():
        for path, guard, leaf in tool.parameters.guarded(name, value):
            if isinstance(guard, Grounded):
                to_ground += [(path, leaf)] if name in given else []  # a default is the developer's own
            elif not guard.permits(leaf, ctx):
                raise Refusal("permission", f"{path}: {quoted(leaf)} is not allowed. Do not try other spellings.")
    plain = canonical(values)
    exact = given if tool.policy.effect == "read" else plain
    found: list[str] = []
    shown = exact
    if tool.has_secrets:
        mask(given, schema, found)  # a validator or an alias may have moved the secret
        shown = mask(exact, schema, found)
    secrets = sorted({*found, *known})
    return Checked(Arguments(given, exact, scrub(shown, secrets), secrets), values, plain, to_ground)


async def check_rules(tool: AnyTool, checked: Checked, ctx: ToolContext) -> None:
    if tool.policy.validate is not None:
        verdict = await _user_code(bind_hook(tool.policy.validate, ctx, checked.values))
        if verdict is False:
            raise Refusal("invalid_arguments", f"{tool.name} does not accept these arguments.")


async def approval_rule(tool: AnyTool, checked: Checked, ctx: ToolContext) -> ApprovalRule | None:
    approval = tool.policy.approval
    if callable(approval):
        approval = await _user_code(bind_hook(approval, ctx, checked.values))
    if approval is None:
        return ApprovalRule() if tool.policy.effect == "dangerous" else None
    if not isinstance(approval, Approval):
        raise Refusal("failed", f"The approval function of {tool.name} must return an Approval or None.")
    expires = None if approval.expires is None else seconds("expires", approval.expires)
    return ApprovalRule(approvers=list(approval.approvers), quorum=approval.quorum, expires=expires)


def quoted(value: Any) -> str:
    return "this value" if hasattr(value, "get_secret_value") else clip(dumps(canonical(value)), 200)


async def _user_code(function: Callable[[], Any], is_quick: bool = False) -> Any:
    try:
        return function() if is_quick else await invoke(function, HOOK_SECONDS)
    except Refusal:
        raise
    except PermissionError as error:
        raise Refusal("permission", str(error)) from None
    except ValueError as error:
        raise Refusal("invalid_arguments", str(error)) from None
    except Exception as error:
        fault = classify(error, writes=False)
        raise Refusal("failed" if fault.kind == "final" else "unavailable", fault.message) from None
