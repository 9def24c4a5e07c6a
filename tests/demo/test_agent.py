from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from surecall import Router, ToolContext
from surecall.demo import Received, demo_agent
from surecall.routing import RouteQuery
from surecall.tools.lint.rules import find_problems

REQUESTS = {
    "查一下2023-10-01到2023-10-07的订单总额，并发钉钉通知告诉管理员": "query_orders send_notification",
    "How many orders did we get yesterday? Post it on DingTalk.": "query_orders send_notification",
    "上个月平均每单多少钱": "query_orders",
    "Work out last week's revenue and email it to Alice": "query_orders send_email find_user",
    "把昨天的订单数量用邮件发给张三": "query_orders send_email find_user",
    "Has ORD2023100101 been delivered?": "query_order",
    "ORD2023100101的快递到哪里了": "query_order",
    "Which orders did Bob place in October 2023?": "list_orders",
    "李四都下过哪些订单": "list_orders",
    "What's Carol's email?": "find_user",
    "王五的邮箱是什么": "find_user",
    "Pay 30 back on ORD2023100102 and tell the team": "refund_order send_notification",
    "订单ORD2023100102退50块": "refund_order",
    "Remove Bob's account": "delete_user find_user",
    "把用户5删了，然后在群里说一声": "delete_user send_notification",
    "Is it going to be sunny in Shenzhen tomorrow?": "get_weather",
    "北京、上海和深圳今天的天气，还有今天的订单数": "get_weather query_orders",
    "Who are our three biggest customers by spending?": "run_sql",
    "SELECT city, count(*) FROM users GROUP BY city": "run_sql",
    "每个城市有多少用户": "run_sql",
    "Are there errors in app.log?": "run_command",
    "看一下stock.csv里写了什么": "run_command",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SURECALL_HOME", str(tmp_path / "my home? 100%25"))


async def test_the_demo_has_its_shop_and_its_receivers():
    zone = ZoneInfo("Asia/Shanghai")
    today = datetime.now(zone).date()
    for _ in range(2):  # the second start finds the deleted user back
        async with demo_agent(timezone=zone.key) as demo:
            tools = {tool.name: tool for tool in demo.agent.tools}
            ctx = ToolContext(demo.user, demo.roles, timezone=zone)
            for day in (today, today - timedelta(30)):
                assert tools["query_orders"](ctx, day, day, "count")["count"] > 0
            tools["delete_user"](tools["find_user"]("张三")["users"][0]["user_id"])
            await tools["send_notification"](ctx, "dingtalk", "你好")
            await tools["send_email"](ctx, "bob@shop.example", "Hi", "There")

        assert demo.received == [Received("dingtalk", "你好"), Received("email", "There", ("bob@shop.example",), "Hi")]
        assert (demo.stays_local, demo.agent.model, len(tools)) == (True, "local", 10)
        assert "get_weather" not in tools


@pytest.mark.parametrize(
    "variables",
    [
        {"DINGTALK_WEBHOOK": "https://robot.example/"},
        {"MAIL_HOST": "smtp.corp.example", "MAIL_SENDER": "a@corp.example", "MAIL_DOMAINS": "corp.example"},
        {"SHOP_URL": "sqlite:///own.db"},
        {"COMMAND_FOLDER": ".", "COMMAND_PROGRAMS": "ls"},
    ],
)
async def test_anything_of_the_users_own_is_not_local(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SURECALL_OPS_{name}", value)

    async with demo_agent() as demo:
        assert not demo.stays_local


async def test_keywords_alone_offer_the_needed_tools(monkeypatch):
    monkeypatch.setenv("SURECALL_OPS_WEATHER_ENABLED", "true")
    async with demo_agent() as demo:
        router = await Router(embeddings=None).compile([tool.card for tool in demo.agent.tools])

    assert find_problems(demo.agent.tools) == []
    missed = {}
    for request, needed in REQUESTS.items():
        routed = await router.route(RouteQuery(request, limit=demo.agent.max_tools - 1))
        if not set(needed.split()) <= (offered := {offer.tool for offer in routed.offers}):
            missed[request] = offered
    assert missed == {}
