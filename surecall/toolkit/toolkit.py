"""From settings to tools."""

from typing import Any

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from surecall.toolkit.command import Command, command_tool
from surecall.toolkit.dingtalk import DingTalk
from surecall.toolkit.mail import Mail
from surecall.toolkit.messages import email_tool, notification_tool
from surecall.toolkit.orders import order_tools
from surecall.toolkit.refunds import refund_tool
from surecall.toolkit.section import PREFIX, Section, Several
from surecall.toolkit.shop import Shop, ShopDatabase
from surecall.toolkit.sql import Sql, sql_tool
from surecall.toolkit.users import user_tools
from surecall.toolkit.weather import Weather, weather_tool
from surecall.tools.declaration import Tool


class Toolkit(Section, BaseSettings):
    """Each section switches its tools on. `SURECALL_OPS_MAIL_HOST` sets `mail.host`, and so on."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="_",
        env_nested_max_split=1,
        env_ignore_empty=True,
        enable_decoding=False,
    )

    shop: Shop | None = None
    sql: Sql | None = None
    dingtalk: DingTalk | None = None
    mail: Mail | None = None
    weather: Weather | None = None
    command: Command | None = None
    staff_roles: Several[str] = Field(default=("ops",), min_length=1)
    approve_notifications: bool = True

    @classmethod
    def _prefix(cls) -> str:
        return PREFIX

    @field_validator("mail")
    @classmethod
    def _has_a_use(cls, mail: Mail | None) -> Mail | None:
        if mail and not (mail.domains or mail.notify):
            raise ValueError(f"say where mail may go, with {PREFIX}MAIL_DOMAINS or {PREFIX}MAIL_NOTIFY")
        return mail

    def tools(self) -> list[Tool[..., Any]]:
        """For `Agent(tools=…)`. Nothing connects until a tool is called."""
        tools: list[Tool[..., Any]] = []
        if self.shop:
            shop = ShopDatabase(self.shop, self.staff_roles)
            every = [*order_tools(shop), refund_tool(shop), *user_tools(shop)]
            tools += [each for each in every if each.name in self.shop.tools]
        if self.dingtalk or (self.mail and self.mail.notify):
            tools.append(notification_tool(self.dingtalk, self.mail, self.approve_notifications))
        if self.mail and self.mail.domains:
            tools.append(email_tool(self.mail, can_look_up=any(each.name == "find_user" for each in tools)))
        if self.weather and self.weather.enabled:
            tools.append(weather_tool(self.weather))
        if self.sql:
            tools.append(sql_tool(self.sql, self.staff_roles))
        if self.command:
            tools.append(command_tool(self.command, self.staff_roles))
        return tools

    def rate_limits(self) -> dict[str, str]:
        """For `Agent(rate_limits=…)`: what the services in use allow."""
        limits = {"dingtalk": "20/min"} if self.dingtalk else {}
        if self.weather and self.weather.enabled:
            limits["open-meteo"] = self.weather.rate
        return limits
