"""Tools for an operations assistant, each switched on by its settings. Built on Surecall's public API alone."""

from surecall.toolkit.command import Command
from surecall.toolkit.dingtalk import DingTalk
from surecall.toolkit.mail import Mail
from surecall.toolkit.shop import Shop
from surecall.toolkit.sql import Sql
from surecall.toolkit.toolkit import Toolkit
from surecall.toolkit.weather import Weather

__all__ = ["Command", "DingTalk", "Mail", "Shop", "Sql", "Toolkit", "Weather"]
