"""The error for a call that is refused or has failed. Its message is written for the model."""

from typing import Any

from surecall._utils.text import clip, dumps
from surecall.guards.canonical import canonical
from surecall.guards.secrets import scrub_credentials
from surecall.protocol.payloads import ErrorType

_MESSAGE_CHARS = 2000


class Refusal(Exception):
    def __init__(self, error_type: ErrorType, message: str) -> None:
        self.error_type: ErrorType = error_type
        self.message = clip(scrub_credentials(message[: 2 * _MESSAGE_CHARS]), _MESSAGE_CHARS)
        super().__init__(self.message)


def quoted(value: Any) -> str:
    return "this value" if hasattr(value, "get_secret_value") else clip(dumps(canonical(value)), 200)
