"""The part of the checklist for going live that can be checked. Each check gives what it found, or raises."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client

from surecall._utils.extras import needs_extra
from surecall._utils.settings import Settings
from surecall.agent import Agent, open_tools
from surecall.cli.connection import explained
from surecall.codec.loading import configured_codec
from surecall.models import load_model
from surecall.models.local import LocalModel
from surecall.protocol.errors import SurecallError

_LEAST_RETENTION = timedelta(days=7)


async def _database(agent: Agent, temporal: Client) -> str:
    if not Settings().store_url.lower().startswith("postgres"):
        raise SurecallError("the store is SQLite, which suits only one host: set SURECALL_DATABASE_URL to PostgreSQL")
    return "PostgreSQL"


async def _retention(agent: Agent, temporal: Client) -> str:
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    with explained():
        described = await temporal.workflow_service.describe_namespace(request, timeout=timedelta(seconds=10))
    kept = described.config.workflow_execution_retention_ttl.ToTimedelta()
    found = f"Temporal keeps a history for {kept / timedelta(hours=1):g} hours"
    if kept < _LEAST_RETENTION:
        raise SurecallError(f"{found}, and no older write can be recovered: raise the namespace's retention to 7 days")
    return found


async def _encryption(agent: Agent, temporal: Client) -> str:
    if (codec := configured_codec()) is None:
        raise SurecallError("Temporal stores requests and results in the clear: set SURECALL_CODEC_KEYS everywhere")
    return type(codec).__name__


async def _links(agent: Agent, temporal: Client) -> str:
    if not (address := Settings().console_address).startswith("https://"):
        raise SurecallError(f"links lead to {address}: set SURECALL_CONSOLE_URL to the console's https:// address")
    return address


async def _notifiers(agent: Agent, temporal: Client) -> str:
    if not agent.notify:
        raise SurecallError("nobody is told when a call waits or a write is in doubt: give Agent(notify=[…])")
    return f"the agent has {len(agent.notify)}"


async def _hosted_model(agent: Agent, temporal: Client) -> str:
    models = [load_model(each) for each in (agent.model or Settings().model, *agent.fallbacks) if each]
    if small := [each.name for each in models if isinstance(each, LocalModel)]:
        raise SurecallError(f"{small[0]} is only for trying Surecall: name another model")
    return "the agent does not use the model `local`"


async def _rules(agent: Agent, temporal: Client) -> str:
    if agent.dry_run:
        raise SurecallError("the agent is a trial, so no write runs: remove dry_run=True")
    with needs_extra("router", "The check of the rules"):  # it is a part of `surecall lint`
        from surecall.tools.lint.rules import find_problems
    async with open_tools(agent) as tools:
        found = [each for each in find_problems(list(tools.values())) if each.rule in ("no-key", "mixed-currencies")]
    if found:
        raise SurecallError(" ".join(f"{each.tool}: {each.problem}. {each.cure}." for each in found))
    return "no dangerous tool lacks a key, and no total mixes currencies"


CHECKS: dict[str, Callable[[Agent, Client], Awaitable[str]]] = {
    "database": _database,
    "retention": _retention,
    "encryption": _encryption,
    "links": _links,
    "notifiers": _notifiers,
    "hosted-model": _hosted_model,
    "rules": _rules,
}


def checks_without(ignored: Sequence[str]) -> list[str]:
    if unknown := [name for name in ignored if name not in CHECKS]:
        raise SurecallError(f"there is no check {unknown[0]!r} to ignore: name one of {', '.join(CHECKS)}")
    return [name for name in CHECKS if name not in ignored]
