"""Random parameter types, each of which can draw an input and edit one as an approver would."""

from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretBytes, SecretStr, create_model


@dataclass
class Leaf:
    annotation: Any
    inputs: list

    def draw(self, dice):
        return dice.choice(self.inputs)

    def edit(self, dice, value, shown):
        """The input after an edit, and what an approver who sees `shown` sends for it."""
        return [dice.choice([each for each in self.inputs if each != value])] * 2


SECRETS = Leaf(SecretStr, ["500", "4111 1111 1111 1111", "hunter2密", "7"])
LEAVES = [
    SECRETS,
    SECRETS,
    Leaf(SecretBytes, ["s3cret-bytes", "ключ-1"]),
    Leaf(int, [0, 500, 15000, -3, 2**60]),
    Leaf(float, [0.1, 500.0, 1e-7]),
    Leaf(bool, [True, False]),
    Leaf(str, ["007", "退款", " spaced ", "order 15000", "500", "the word is hunter2密"]),
    Leaf(bytes, ["abc", "a\\x00", "字节"]),
    Leaf(Decimal, ["1.50", "500", "0.10000000000000000001", "1E+3"]),
    Leaf(date, ["2026-12-31", "2027-01-01"]),
    Leaf(datetime, ["2027-01-01T07:00:00+08:00", "2027-01-01T00:00:00Z", "2026-03-14T09:26:53.500"]),
    Leaf(Literal["card", "500"], ["card", "500"]),
    Leaf(Annotated[int, AfterValidator(lambda units: units * 100)], [5, 50]),
    Leaf(Annotated[str, BeforeValidator(lambda name: f"id-{name}")], ["a", "id-a"]),
    Leaf(Annotated[SecretStr, AfterValidator(lambda pin: SecretStr(pin.get_secret_value() + "!"))], ["8642", "9753"]),
]


@dataclass
class ListOf:
    item: Any

    @property
    def annotation(self):
        return list[self.item.annotation]

    def draw(self, dice):
        return [self.item.draw(dice) for _ in range(dice.randint(1, 3))]

    def edit(self, dice, value, shown):
        pairs = [*zip(value, shown, strict=True), (new := self.item.draw(dice), new)]
        kept = dice.choices(pairs, k=dice.randint(0, 4))  # which deletes, reorders, copies and adds
        kept = [self.item.edit(dice, *pair) if dice.random() < 0.3 else pair for pair in kept]
        return [pair[0] for pair in kept], [pair[1] for pair in kept]


@dataclass
class Record:
    """A model whose fields are sent under aliases."""

    members: dict
    annotation: Any

    def draw(self, dice):
        return {key: shape.draw(dice) for key, shape in self.members.items()}

    def edit(self, dice, value, shown):
        key = dice.choice(list(self.members))
        new, sent = self.members[key].edit(dice, value[key], shown[key])
        return value | {key: new}, shown | {key: sent}


@dataclass
class OrNone:
    inner: Any

    @property
    def annotation(self):
        return self.inner.annotation | None

    def draw(self, dice):
        return dice.choice([None, self.inner.draw(dice), self.inner.draw(dice)])

    def edit(self, dice, value, shown):
        return [self.inner.draw(dice)] * 2 if value is None else self.inner.edit(dice, value, shown)


@dataclass
class OneOrMany:
    one: Record
    many: ListOf

    @property
    def annotation(self):
        return self.one.annotation | self.many.annotation

    def draw(self, dice):
        return dice.choice([self.one, self.many]).draw(dice)

    def edit(self, dice, value, shown):
        return (self.many if isinstance(value, list) else self.one).edit(dice, value, shown)


def record(dice, depth, size=2):
    members = {f"key{dice.randrange(10**6)}": _shape(dice, depth - 1) for _ in range(size)}
    fields = {f"field_{key}": Annotated[shape.annotation, Field(alias=key)] for key, shape in members.items()}
    return Record(members, create_model(f"Model{dice.randrange(10**6)}", **fields))


def _shape(dice, depth):
    match dice.choice(["leaf", "leaf", "list", "list", "record", "optional", "union"]) if depth > 0 else "leaf":
        case "list":
            return ListOf(_shape(dice, depth - 1))
        case "record":
            return record(dice, depth)
        case "optional":
            return OrNone(_shape(dice, depth - 1))
        case "union":
            return OneOrMany(record(dice, depth), ListOf(_shape(dice, depth - 1)))
    return dice.choice(LEAVES)


def exactly(value):
    """Tells apart all that a tool could: types, trailing zeros, offsets and secrets."""
    match value:
        case BaseModel():
            return exactly(dict(value))
        case dict():
            return {key: exactly(item) for key, item in value.items()}
        case list():
            return [exactly(item) for item in value]
        case SecretStr() | SecretBytes():
            return "secret", value.get_secret_value()
        case datetime():
            return "time", value.isoformat()
    return repr(value)
