"""What a user may set on a model."""

from dataclasses import dataclass
from typing import Literal, get_args

from surecall.protocol.errors import DeclarationError
from surecall.protocol.option_checks import require_count, require_number

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True)
class ModelSettings:
    """What is None is left to the provider."""

    temperature: float | None = None
    reasoning_effort: Effort | None = None
    max_output_tokens: int | None = None
    price: tuple[float, float] | None = None  # US dollars for a million tokens, in and out

    def __post_init__(self) -> None:
        if self.temperature is not None:
            require_number("temperature", self.temperature, 0, 2)
        if self.reasoning_effort not in (None, *get_args(Effort)):
            raise DeclarationError(f"reasoning_effort={self.reasoning_effort!r}: give {', '.join(get_args(Effort))}")
        if self.max_output_tokens is not None:
            require_count("max_output_tokens", self.max_output_tokens, 1, 10**7)
        if self.price is not None:
            if not isinstance(self.price, tuple | list) or len(self.price) != 2:
                raise DeclarationError("price: give the dollars for a million tokens in and out, as in price=(2.5, 10)")
            for dollars in self.price:
                require_number("price", dollars, 0, 10**6)


DEFAULTS = ModelSettings()
