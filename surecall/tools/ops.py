"""The ready tools for an operations assistant."""

from surecall.toolkit.command import Command
from surecall.toolkit.dingtalk import DingTalk
from surecall.toolkit.mail import Mail
from surecall.toolkit.shop import Shop
from surecall.toolkit.sql import Sql
from surecall.toolkit.toolkit import Toolkit
from surecall.toolkit.weather import Weather

__all__ = ["Command", "DingTalk", "Mail", "Shop", "Sql", "Toolkit", "Weather"]
