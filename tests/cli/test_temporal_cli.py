"""Temporal's own command line can do everything, with JSON alone."""

import json
import shlex

from surecall.workflows import ui_details
from tests.cli.commands import request, temporal_cli
from tests.support import unique, waiting


async def start(shop, *accounts):
    id, message = unique(), request(*(("pay", {"account": account}) for account in accounts))
    payload = json.dumps({"message": message, "user": "li"})
    await temporal_cli(shop, "start", "--type", "AgentRun", "--task-queue", shop.name, "-w", id, "-i", payload)
    return shop.client.run(id)


async def answer(shop, *arguments):
    return json.loads(await temporal_cli(shop, *arguments, "--output", "json"))


async def test_start_query_update_signal_and_result(shop):
    first, second = unique(), unique()
    run = await start(shop, first, second)
    await waiting(run)
    (status,) = (await answer(shop, "query", "-w", run.id, "--type", "status"))["queryResult"]
    assert (status["state"], status["pending"][0]["arguments"]["account"]) == ("awaiting_decision", first)

    decision = json.dumps({"call_id": status["pending"][0]["call_id"], "verdict": "reject", "by": "li"})
    reply = await answer(shop, "update", "execute", "-w", run.id, "--name", "submit_decision", "-i", decision)
    assert reply["result"]["accepted"]

    as_the_web_ui_says = shlex.split(ui_details.signal_command(await waiting(run)))
    await temporal_cli(shop, *as_the_web_ui_says[2:])
    result = (await answer(shop, "result", "-w", run.id))["result"]
    assert (result["status"], [call["outcome"] for call in result["calls"]]) == ("completed", ["rejected", "ok"])
    assert (shop.effects(first), shop.effects(second)) == ([], [f"pay {second} 1"])


async def test_cancel(shop):
    run = await start(shop, unique())
    await waiting(run)
    await temporal_cli(shop, "cancel", "-w", run.id)
    assert (await answer(shop, "result", "-w", run.id))["result"]["status"] == "cancelled"
