"""Tools and cases in JSON Lines files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from surecall._utils.files import numbered_lines, read_text
from surecall.protocol.errors import SurecallError
from surecall.routing.types import ToolCard

Line = TypeVar("Line", bound=BaseModel)


class Case(BaseModel):
    id: Any = None  # only echoed
    query: str


class LabelledCase(Case):
    tools: list[str] | None = None


class _ToolLine(BaseModel):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = Field(
        default=None, validation_alias=AliasChoices("parameters", "input_schema", "inputSchema")
    )
    requests: list[str] = []
    group: str | None = None
    needs: list[str] = []
    pinned: bool = False

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, line: dict[str, Any]) -> dict[str, Any]:
        """OpenAI's chat format keeps the tool under `function`."""
        return line | line["function"] if isinstance(line.get("function"), dict) else line


def read_tools(path: Path) -> list[ToolCard]:
    cards: dict[str, ToolCard] = {}
    for number, tool in _read(path, _ToolLine):
        if tool.name in cards:
            raise SurecallError(f"{path}, line {number}: a tool named {tool.name!r} came before.")
        cards[tool.name] = ToolCard(
            tool.name, tool.description or "", tool.parameters or {}, tool.requests, tool.group, tool.needs, tool.pinned
        )
    return list(cards.values())


def read_cases(path: Path) -> list[Case]:
    return [case for _, case in _read(path, Case)]


def read_labelled_cases(path: Path, cards: list[ToolCard]) -> list[LabelledCase]:
    names = {card.name for card in cards}
    cases = []
    for number, case in _read(path, LabelledCase):
        if unknown := [name for name in case.tools or () if name not in names]:
            raise SurecallError(f"{path}, line {number}: there is no tool named {unknown[0]!r}.")
        cases.append(case)
    return cases


def _read(path: Path, shape: type[Line]) -> Iterator[tuple[int, Line]]:
    text = read_text(path)
    if not text.strip():
        raise SurecallError(f"{path} is empty.")
    for number, line in numbered_lines(text):
        yield number, _parse(line, shape, f"{path}, line {number}")


def _parse(line: str, shape: type[Line], where: str) -> Line:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise SurecallError(f"{where}: not JSON ({cause}). Write one whole object on each line.") from error
    if not isinstance(value, dict):
        raise SurecallError(f"{where}: not a JSON object. Write one whole object on each line.")
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        raise SurecallError(f"{where}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error
