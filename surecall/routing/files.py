"""Tools and cases in files: JSON Lines, or one JSON array."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import AliasChoices, BaseModel, Field, ValidationError, model_validator

from surecall._utils.files import numbered_lines, read_text
from surecall.protocol.errors import SurecallError
from surecall.routing.types import ToolCard

Line = TypeVar("Line", bound=BaseModel)
_FORMS = "Write one whole object on each line, or one array of them."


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
    for where, tool in _read(path, _ToolLine, "tools"):
        if tool.name in cards:
            raise SurecallError(f"{where}: a tool named {tool.name!r} came before.")
        cards[tool.name] = ToolCard(
            tool.name, tool.description or "", tool.parameters or {}, tool.requests, tool.group, tool.needs, tool.pinned
        )
    return list(cards.values())


def read_cases(path: Path) -> list[Case]:
    return [case for _, case in _read(path, Case, "cases")]


def read_labelled_cases(path: Path, cards: list[ToolCard]) -> list[LabelledCase]:
    names = {card.name for card in cards}
    cases = []
    for where, case in _read(path, LabelledCase, "cases"):
        if unknown := [name for name in case.tools or () if name not in names]:
            raise SurecallError(f"{where}: there is no tool named {unknown[0]!r}.")
        cases.append(case)
    return cases


def _read(path: Path, shape: type[Line], key: str) -> Iterator[tuple[str, Line]]:
    """Each entry, with the words that say where it is."""
    text = read_text(path)
    if not text.strip():
        raise SurecallError(f"{path} is empty.")
    for place, value in _entries(text, path, key):
        where = f"{path}, {place}"
        if not isinstance(value, dict):
            raise SurecallError(f"{where}: not a JSON object. {_FORMS}")
        try:
            yield where, shape.model_validate(value)
        except ValidationError as error:
            problem = error.errors()[0]
            raise SurecallError(f"{where}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from error


def _entries(text: str, path: Path, key: str) -> Iterable[tuple[str, Any]]:
    lines = list(numbered_lines(text))
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if lines[0][1].strip() == "{" or (lines[0][1].lstrip().startswith("[") and "Extra data" not in str(error)):
            raise _not_json(f"{path}, line {getattr(error, 'lineno', 1)}", error) from error
        return ((f"line {number}", _parse(line, f"{path}, line {number}")) for number, line in lines)
    if isinstance(whole, dict) and not whole.keys() & {"name", "query"}:
        whole = whole.get(key, whole)  # as an MCP server lists its tools
    if whole == []:
        raise SurecallError(f"{path} lists no {key}.")
    if isinstance(whole, list):
        return ((f"item {number}", item) for number, item in enumerate(whole, 1))
    return [(f"line {lines[0][0]}", whole)]


def _parse(line: str, where: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise _not_json(where, error) from error


def _not_json(where: str, error: Exception) -> SurecallError:
    return SurecallError(f"{where}: not JSON ({getattr(error, 'msg', error)}). {_FORMS}")
