"""Cards in chat services. A service is one module here, whose class `Service` is a `Messenger`."""

import os
from importlib import import_module

from surecall._utils.extras import needs_extra
from surecall.console.messengers.messenger import Messenger

NAMES = ("slack", "dingtalk")  # each is also the name of its extra, and the prefix of its settings


def configured() -> list[str]:
    given = [name for name, value in os.environ.items() if value.strip()]
    return [name for name in NAMES if any(each.startswith(f"SURECALL_{name.upper()}_") for each in given)]


def load(name: str) -> Messenger:
    with needs_extra(name, "Posting these cards"):
        messenger: Messenger = import_module(f"{__name__}.{name}").Service()
    return messenger
