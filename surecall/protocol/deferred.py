"""What a tool returns when its result comes later."""

from dataclasses import dataclass

from surecall.protocol.option_checks import Duration


@dataclass(frozen=True)
class Deferred:
    """The call ends when someone completes `reference`, such as the id that a payment service's webhook will carry."""

    reference: str
    timeout: Duration = 86400
