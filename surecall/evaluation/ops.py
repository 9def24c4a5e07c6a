"""The agent that the shipped cases are written for."""

from datetime import date
from pathlib import Path

from surecall.agent import Agent
from surecall.demo.agent import assistant, sample_settings
from surecall.demo.shop import DOMAIN, create_shop
from surecall.tools.ops import Command, DingTalk, Mail, Shop, Sql, Toolkit, Weather

CASES = Path(__file__).with_name("ops.yaml")
TODAY, ZONE = date(2023, 10, 18), "Asia/Shanghai"


def ops_agent(folder: Path) -> Agent:
    """The demo's agent with the weather added, on a sample shop in `folder`, whatever `SURECALL_OPS_*` says."""
    create_shop(folder, TODAY)  # the tools' checks read it
    samples = sample_settings(folder, ZONE)
    mail = {"host": "mail.invalid", "sender": f"assistant@{DOMAIN}", "domains": [DOMAIN], "notify": [f"admin@{DOMAIN}"]}
    toolkit = Toolkit.model_construct(
        shop=Shop(**samples["shop"]),
        sql=Sql(**samples["sql"]),
        command=Command(**samples["command"], sandbox="off"),
        dingtalk=DingTalk.model_validate({"webhook": "https://dingtalk.invalid/robot/send"}),
        mail=Mail.model_validate(mail),
        weather=Weather(),
    )
    return assistant("ops", toolkit, ZONE)
