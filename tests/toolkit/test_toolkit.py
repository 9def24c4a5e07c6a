import ast
import re
import traceback
from pathlib import Path

import pytest

import surecall
from surecall import SurecallError
from surecall.tools.ops import DingTalk, Toolkit, Weather

MAIL = {"MAIL_HOST": "smtp.shop.example", "MAIL_SENDER": "bot@shop.example"}


@pytest.fixture
def configured(monkeypatch):
    def configure(variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"SURECALL_OPS_{name}", value)
        return Toolkit()

    return configure


@pytest.mark.parametrize(
    ("variables", "names", "limits"),
    [
        ({}, "", {}),
        ({"DINGTALK_WEBHOOK": "", "WEATHER_ENABLED": "false"}, "", {}),
        ({"SHOP_URL": "sqlite:///shop.db"}, "query_orders query_order list_orders find_user", {}),
        ({"SHOP_URL": "sqlite:///shop.db", "SHOP_TOOLS": "refund_order, delete_user"}, "refund_order delete_user", {}),
        ({"DINGTALK_WEBHOOK": "https://robot.example/?access_token=a"}, "send_notification", {"dingtalk": "20/min"}),
        ({**MAIL, "MAIL_DOMAINS": "shop.example"}, "send_email", {}),
        ({**MAIL, "MAIL_NOTIFY": "a@shop.example"}, "send_notification", {}),
        ({"WEATHER_ENABLED": "True"}, "get_weather", {"open-meteo": "3/s"}),
        ({"SQL_URL": "sqlite:///shop.db", "SQL_TABLES": "orders"}, "run_sql", {}),
        ({"COMMAND_FOLDER": ".", "COMMAND_PROGRAMS": "ls"}, "run_command", {}),
    ],
)
def test_variables_switch_tools_on(configured, variables, names, limits):
    toolkit = configured(variables)
    agent = surecall.Agent(name="ops", tools=toolkit.tools(), rate_limits=toolkit.rate_limits())

    assert ([tool.name for tool in agent.tools], agent.rate_limits) == (names.split(), limits)


@pytest.mark.parametrize(
    "spelling", ["a.example,b.example", " @A.example ; b.example,\r", '["a.example", "b.example"]']
)
def test_values_as_people_type_them(configured, spelling):
    toolkit = configured(
        MAIL
        | {"DINGTALK_WEBHOOK": " https://robot.example/\r"}
        | {"MAIL_DOMAINS": spelling, "MAIL_USERNAME": "42", "MAIL_PASSWORD": "123", "STAFF_ROLES": "ops,support"}
        | {"SHOP_URL": "sqlite:///shop.db", "SHOP_NAMES": '{"orders": "sales"}', "SHOP_LARGE_REFUND": "50"}
    )

    assert toolkit.mail.domains == ("a.example", "b.example")
    assert toolkit.dingtalk.webhook.get_secret_value() == "https://robot.example/"
    assert toolkit.mail.password.get_secret_value() == "123"
    assert (toolkit.staff_roles, toolkit.shop.names) == (("ops", "support"), {"orders": "sales"})
    assert toolkit.shop.large_refund == 50


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"DINGTALK_SECRET": "hunter2"}, "SURECALL_OPS_DINGTALK_WEBHOOK: this setting is needed"),
        ({"DINGTALK_WEBHOOK": "hunter2"}, "SURECALL_OPS_DINGTALK_WEBHOOK: give the whole URL"),
        ({**MAIL, "MAIL_PASWORD": "hunter2"}, "SURECALL_OPS_MAIL_PASWORD: there is no such setting"),
        ({**MAIL, "MAIL_PASSWORD": "hunter2"}, "needs both"),
        ({**MAIL, "MAIL_USERNAME": "a", "MAIL_PASSWORD": "hunter2", "MAIL_SECURITY": "none"}, "in the clear"),
        (MAIL, "SURECALL_OPS_MAIL_DOMAINS"),
        ({"SHOP_URL": "postgres://a:hunter2@db/shop"}, "SURECALL_OPS_SHOP_URL: give an SQLAlchemy URL"),
        ({"SHOP_URL": "postgresql://a:b@hunter2@db/shop"}, "%40"),
        ({"SHOP_URL": "sqlite:///a", "SHOP_NAMES": '{"orders.total": "x"}'}, "orders.total is none of"),
        ({"SHOP_URL": "sqlite:///a", "SHOP_NAMES": "orders=x"}, "SURECALL_OPS_SHOP_NAMES: .*JSON"),
        ({"SHOP_URL": "sqlite:///a", "SHOP_TIMEZONE": "Mars"}, "SURECALL_OPS_SHOP_TIMEZONE"),
        ({"COMMAND_FOLDER": ".", "COMMAND_PROGRAMS": "nonesuch"}, "nonesuch is not a program"),
        ({"WEATHER": "on"}, "SURECALL_OPS_WEATHER_ENABLED"),
    ],
)
def test_a_wrong_setting_is_named_without_its_value(configured, variables, complaint):
    with pytest.raises(SurecallError, match=complaint) as raised:
        configured(variables).tools()

    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_python_settings_come_before_variables(configured):
    configured({"WEATHER_RATE": "1/s", "APPROVE_NOTIFICATIONS": "no"})
    toolkit = Toolkit(weather=Weather(rate="2/s"), dingtalk=DingTalk(webhook="https://robot.example/"))

    assert toolkit.rate_limits()["open-meteo"] == "2/s"
    assert toolkit.tools()[0].policy.effect == "write"


def test_the_toolkit_uses_only_the_public_api():
    for path in Path(surecall.toolkit.__file__).parent.glob("*.py"):
        if path.name == "notifiers.py":
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and re.match(r"surecall\.(?!toolkit)", node.module):
                assert {name.name for name in node.names} <= {*surecall.__all__, "needs_extra"}, path
