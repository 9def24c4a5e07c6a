"""Slips in JSON and YAML files, for which a parser's own message points elsewhere."""

import json
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

import yaml

from surecall._utils.files import read_text
from surecall.protocol.errors import SurecallError

_ODD = "[\u00a0\u2007\u202f\u3000\u200b]"
_ODD_SPACE = re.compile(rf"(?:^ *|(?<=[:,-]))(?P<space>{_ODD})|{_ODD}(?=:)")


def read_data_text(path: Path) -> str:
    """The text of a JSON or YAML file, without what comes of copying it from a page or a chat."""
    text = read_text(path)
    if text.lstrip().startswith(("```", "~~~")):
        raise SurecallError(f"{path} begins with a Markdown code fence: remove that line, and the one that closes it")
    if re.search(_ODD, text) and (place := _odd_space(text)):
        name = unicodedata.name(text.split("\n")[place[0]][place[1]]).lower()
        raise SurecallError(f"{path}, line {place[0] + 1}: there is a {name} where a plain space belongs")
    return text


def _odd_space(text: str) -> tuple[int, int] | None:
    """The line and column of the first that is not part of a value."""
    places = {
        (number, found.end() - 1)
        for number, line in enumerate(text.split("\n"))
        for found in _ODD_SPACE.finditer(re.split(r"(?:^|\s)(?:#|//)", line)[0])
    }
    with suppress(yaml.YAMLError):
        for token in yaml.scan(re.sub(_ODD, " ", text), getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            start, end = ((mark.line, mark.column) for mark in (token.start_mark, token.end_mark))
            if not places or min(places) < start:
                return min(places, default=None)
            if isinstance(token, yaml.ScalarToken) and min(places) < end:
                places = {place for place in places if place >= end}
    return None


def json_mistake(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "the file is empty"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments: remove this one"
    if rest.startswith(tuple("“”‘’'：，")):
        return f'JSON needs plain punctuation, such as " and : and , in place of {rest[0]}'
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "JSON allows no comma before a closing bracket"
    return error.msg
