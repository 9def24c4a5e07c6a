import contextlib
import json
import os
import signal
import sqlite3
from datetime import date

import pytest

from surecall.demo.receivers import Robot
from surecall.demo.shop import create_shop
from tests.cli.commands import request
from tests.standins.providers import Call, Provider, Says

NOTIFY = request(("send_notification", {"channel": "dingtalk", "message": "你好"}))


def sql(place, query):
    with contextlib.closing(sqlite3.connect(place.folder / "home" / "demo" / "shop.db")) as connection:
        return connection.execute(query).fetchone()


def assert_the_receiver_has_the_total(place, output):
    (total,) = sql(place, "SELECT sum(amount) FROM orders WHERE date(created_at) BETWEEN '2023-10-01' AND '2023-10-07'")
    assert f"{total:.2f}" in output.partition("The dingtalk receiver on this machine got:")[2].replace(",", "")


@pytest.mark.slow
async def test_the_demo_starts_everything_and_prints_only_the_result_as_json(place):
    def notify(body):
        total = json.loads(body["messages"][-1]["content"])["amount"]
        return Says(calls=[Call("send_notification", {"channel": "dingtalk", "message": f"总额 {total}"})])

    query = Call("query_orders", {"start_date": "2023-10-01", "end_date": "2023-10-07", "metric": "amount"})
    with Provider(Says(calls=[query]), notify, "已通知。") as provider:
        done = await place.run("demo", "--json", TEMPORAL_ADDRESS=None, **provider.environment)
    assert (done.json["status"], done.json["answer"]) == ("completed", "已通知。")
    assert "approves by itself" in done.err and "/namespaces/default/workflows/demo-" in done.err
    assert_the_receiver_has_the_total(place, done.err)


@pytest.mark.live
async def test_the_demo_on_the_local_model(place):
    demo = place.start("demo", TEMPORAL_ADDRESS=None, SURECALL_MODEL=None)
    assert_the_receiver_has_the_total(place, (await demo.ended(seconds=1700)).out)


@pytest.mark.slow
async def test_with_no_terminal_it_casts_every_vote_of_a_quorum(place):
    create_shop(place.folder / "home" / "demo", date(2026, 1, 1))
    (order,) = sql(place, "SELECT id FROM orders WHERE amount > 1100 AND created_at < '2023-11'")
    done = await place.run("demo", request(("refund_order", {"order_id": order, "amount": 1050})))
    assert "by demo auto-approver 1" in done.out and "by demo auto-approver 2" in done.out
    assert sql(place, f"SELECT count(*) FROM refunds WHERE order_id = '{order}' AND amount = 1050") == (1,)


async def test_with_no_terminal_it_approves_nothing_for_a_webhook_of_the_users(place):
    robot = Robot(received := [])
    with robot.listening() as webhook:
        settings = {"SURECALL_OPS_DINGTALK_WEBHOOK": webhook, "SURECALL_OPS_DINGTALK_SECRET": robot.secret}
        done = await place.run("demo", NOTIFY, "--json", code=3, **settings)
    assert (done.json["status"], received) == ("cancelled", []) and "approves nothing" in done.err


@pytest.mark.slow
async def test_in_a_terminal_it_asks_and_stays_up(place):
    demo = place.start("demo", NOTIFY, terminal=True)
    await demo.shows('message = "你好".*y/n')
    demo.type("y\n")
    await demo.shows("got:\r\n  你好.*press Enter")
    demo.type("\n")
    await demo.ended()


@pytest.mark.slow
async def test_an_interrupted_demo_ends_its_run(place, temporal):
    demo = place.start("demo", NOTIFY, terminal=True)
    id = (await demo.shows(r"Run (demo-\w+).*y/n"))[1]
    os.killpg(demo.pid, signal.SIGINT)
    await demo.ended(130)
    assert (await temporal.get_workflow_handle(id).result())["status"] == "cancelled"


@pytest.mark.slow
async def test_a_second_demo_does_not_refund_the_same_again(place):
    asked = request(("refund_order", {"order_id": "ORD2023100101", "amount": 10}))
    assert 'left_to_refund: "617.91"' in (await place.run("demo", asked)).out
    again = await place.run("demo", asked, "--json", code=3)
    assert [call["outcome"] for call in again.json["calls"]] == ["duplicate"]
    assert sql(place, "SELECT count(*) FROM refunds") == (1,)
