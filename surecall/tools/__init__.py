"""Declaring tools. `ask_user` and `sleep` load on first use, so that importing one module here stays light."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["ask_user", "sleep"]

if TYPE_CHECKING:
    from surecall.tools.waiting import ask_user, sleep
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'surecall.tools' has no attribute {name!r}")
        return getattr(import_module("surecall.tools.waiting"), name)
