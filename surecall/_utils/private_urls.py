"""Keeping a URL that may hold a key out of the logs. httpx2 logs each one at INFO."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_private = ContextVar("is_private", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _is_private.get())


@contextmanager
def unlogged() -> Iterator[None]:
    token = _is_private.set(True)
    try:
        yield
    finally:
        _is_private.reset(token)
