"""Why something was refused or failed, as a code and values. The words for the model and for people are made of it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from surecall.protocol.wordings import WORDINGS

Language = Literal["en", "zh"]
_MOST_PROBLEMS = 10


class Reason(BaseModel, frozen=True):
    code: str
    values: dict[str, "str | Reason | list[Reason]"] = {}

    def __str__(self) -> str:
        return self.text("en")

    def text(self, language: Language) -> str:
        """The sentence for a person. A code that only a later release knows is shown as it is."""
        if (wording := WORDINGS.get(self.code)) is None:
            return self.code
        values = {name: _worded(value, language) for name, value in self.values.items()}
        return (wording.zh if language == "zh" else wording.en).format_map(defaultdict(str, values))

    @property
    def for_model(self) -> str:
        text, advice = str(self), {WORDINGS[each.code].advice: each for each in self.parts() if each.code in WORDINGS}
        for words, part in advice.items():
            if words[:1].islower():
                text = text.replace(str(part), f"{str(part).removesuffix('.')}; {words}", 1)
            elif words:
                text += f" {words}"
        return text

    def parts(self) -> Iterator["Reason"]:
        """This reason, and all that it is made of."""
        yield self
        for value in self.values.values():
            for part in [] if isinstance(value, str) else value if isinstance(value, list) else [value]:
                yield from part.parts()

    def and_also(self, other: "Reason | None") -> "Reason":
        return reason("and_also", first=self, second=other) if other else self


def _worded(value: "str | Reason | list[Reason]", language: Language) -> str:
    if isinstance(value, list):
        return ("；" if language == "zh" else "; ").join(each.text(language) for each in value)
    return value if isinstance(value, str) else value.text(language)


def reason(code: str, /, **values: Any) -> Reason:
    return Reason(
        code=code, values={name: it if isinstance(it, Reason | list) else str(it) for name, it in values.items()}
    )


def verbatim(text: "str | Reason") -> Reason:
    """Words that have no code, such as a tool's own. They are the same in every language."""
    return text if isinstance(text, Reason) else reason("verbatim", text=text)


def several(reasons: list[Reason]) -> Reason:
    """The first few, and how many more there are."""
    more = [reason("and_more", count=len(reasons) - _MOST_PROBLEMS)] * (len(reasons) > _MOST_PROBLEMS)
    return reasons[0] if len(reasons) == 1 else reason("several", reasons=[*reasons[:_MOST_PROBLEMS], *more])


def invalid_fields(error: ValidationError) -> Reason:
    """Lists each field with the rule that it broke. The values are left out, since they may be secret."""
    problems = []
    for item in error.errors(include_url=False, include_input=False)[:_MOST_PROBLEMS]:
        text, code = item["msg"].removeprefix("Value error, "), f"value.{item['type']}"
        bounds = {name: value for name, value in item.get("ctx", {}).items() if name != "error"}
        why = reason(code, **{**bounds, "text": text}) if code in WORDINGS else verbatim(text)
        problems.append(reason("field", field=".".join(map(str, item["loc"])) or "the value", why=why))
    return reason("several", reasons=problems)
