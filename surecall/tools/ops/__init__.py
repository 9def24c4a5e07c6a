"""Tools for an operations assistant, each switched on by its settings. Built on Surecall's public API alone."""

from surecall.tools.ops.command import Command
from surecall.tools.ops.dingtalk import DingTalk
from surecall.tools.ops.mail import Mail
from surecall.tools.ops.shop import Shop
from surecall.tools.ops.sql import Sql
from surecall.tools.ops.toolkit import Toolkit
from surecall.tools.ops.weather import Weather

__all__ = ["Command", "DingTalk", "Mail", "Shop", "Sql", "Toolkit", "Weather"]
