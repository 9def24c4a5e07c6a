"""The error for a call that is refused or has failed."""

from collections.abc import Collection
from typing import Any

from surecall._utils.text import clip, dumps
from surecall.guards.canonical import canonical
from surecall.guards.secrets import scrub, scrub_credentials
from surecall.protocol.calls import CallResult
from surecall.protocol.payloads import ErrorType, Would
from surecall.protocol.reasons import Reason, verbatim

_MESSAGE_CHARS = 2000


class Refusal(Exception):
    def __init__(self, error_type: ErrorType, why: str | Reason, *, would: Would | None = None) -> None:
        self.would = would
        self.error_type: ErrorType = error_type
        self.cause = scrubbed(verbatim(why))
        self.message = clip(self.cause.for_model, _MESSAGE_CHARS)
        super().__init__(self.message)

    def result(self, secrets: Collection[str]) -> CallResult:
        result = CallResult.because(self.error_type, scrubbed(self.cause, secrets))
        result.would = self.would
        return result


def scrubbed(why: Reason, secrets: Collection[str] = ()) -> Reason:
    """With its values masked and cut to size."""

    def clean(value: str | Reason | list[Reason]) -> str | Reason | list[Reason]:
        if isinstance(value, str):
            return clip(scrub_credentials(scrub(value, secrets)[: 2 * _MESSAGE_CHARS]), _MESSAGE_CHARS)
        return [scrubbed(each, secrets) for each in value] if isinstance(value, list) else scrubbed(value, secrets)

    return Reason(code=why.code, values={name: clean(value) for name, value in why.values.items()})


def quoted(value: Any) -> str:
    return "this value" if hasattr(value, "get_secret_value") else clip(dumps(canonical(value)), 200)
