from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr, field_serializer

from surecall._utils.text import digest
from surecall.guards.canonical import canonical

moment = datetime.fromisoformat


class Payment(BaseModel):
    payee: str = Field("acme", validation_alias="to")
    note: str = Field("", exclude=True)
    amount: float = 0

    @field_serializer("amount")
    def rounded(self, amount):
        return round(amount)


@dataclass
class Login:
    password: SecretStr


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (5, 5.0),
        (0, -0.0),
        (Decimal("1.50"), Decimal("1.5")),
        (Decimal("1E+2"), Decimal("100.0")),
        (Decimal("0"), Decimal("-0.00")),
        (moment("2024-01-01T08:00+08:00"), moment("2024-01-01T00:00Z")),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({0, 8}, {8, 0}),
        (Payment(), Payment(to="acme")),
    ],
)
def test_two_spellings_of_a_value_are_one_write(one, other):
    assert digest(canonical(one)) == digest(canonical(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, True),
        (1, "1"),
        (b"\xff", b"\\xff"),
        ([1, 2], [2, 1]),
        (Decimal("1." + "0" * 40 + "1"), Decimal(1)),
        (moment("2024-01-01T00:00"), moment("2024-01-01T00:00Z")),
        (moment("0001-01-01T00:00+08:00"), moment("9999-12-31T23:00-08:00")),
        (Login(SecretStr("a")), Login(SecretStr("b"))),
        (Payment(note="a"), Payment(note="b")),
        (Payment(amount=1.1), Payment(amount=1.2)),
    ],
)
def test_different_values_stay_different_writes(one, other):
    assert digest(canonical(one)) != digest(canonical(other))


def test_a_model_can_be_read_back():
    payment = Payment(to="globex", note="rent", amount=1.5)
    assert Payment.model_validate(canonical(payment)) == payment
