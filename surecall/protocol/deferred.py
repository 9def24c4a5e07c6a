"""What a tool returns when its result comes later."""

from dataclasses import dataclass

from surecall.protocol.option_checks import Duration


@dataclass(frozen=True)
class Deferred:
    """The call ends when someone completes `reference`, such as the id that a payment service's webhook will carry.

    With `meanwhile`, a write's call ends at once with that text, and the completion settles the write later.
    """

    reference: str
    timeout: Duration = 86400
    meanwhile: str = ""
