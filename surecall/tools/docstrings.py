"""What a docstring says of a tool, and of each of its parameters."""

import re
import textwrap
from collections.abc import Collection
from contextlib import suppress

from docstring_parser import DocstringStyle, ParseError, parse

# The library keeps only the prose before the first section, so each entry is cut out and given to it alone.
_MORE = r"(?:\n+(?P=indent)[ \t]+\S.*)*"  # the deeper lines that continue an entry
_HEADING = r"(?i:Args|Arguments|Param(?:eter)?s|Keyword Arg(?:ument)?s|Other Parameters|参数(?:说明)?)"
_GOOGLE = re.compile(rf"^{_HEADING}[ \t]*[:：]\s*\n(?P<body>(?:(?:[ \t]+|[-*•] ).*\n?|\n)+)", re.MULTILINE)
_NUMPY = re.compile(
    rf"^{_HEADING}[ \t]*\n-{{3,}}[ \t]*\n"
    r"(?P<body>(?:\w+(?:, *\w+)*(?: *:.*)?$(?!\n-{3})\n?|[ \t]+.*\n?|\n)+)",
    re.MULTILINE,
)
_ENTRY = re.compile(rf"^(?P<indent>)\S.*{_MORE}\n?", re.MULTILINE)
_SPHINX = re.compile(
    rf"^(?P<indent> *)[:@](?P<entry>(?:param|parameter|arg|argument|key|keyword|type) .*{_MORE})\n?", re.MULTILINE
)
_BULLET = re.compile(rf"^(?P<indent>)[-*•] .*{_MORE}\n?", re.MULTILINE)
_LIST_MARKUP = re.compile(r"(?:[-*•] +)?[`*]*(\w+)[`*]*[ \t]*(?:[(（].*?[)）])?[ \t]*(?:[:：]\**|[-–—] )")


def split_docstring(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description, and the notes on `names`. What cannot be read as a note stays in the description."""
    notes: dict[str, str] = {}

    def take(text: str, style: DocstringStyle) -> bool:
        with suppress(ParseError):
            read = {
                name.strip(): " ".join((entry.description or "").split())
                for entry in parse(text, style).params
                for name in entry.arg_name.split(",")
            }
            if read and read.keys() <= set(names):
                notes.update(read)
                return True
        return False

    def google_entry(entry: re.Match[str]) -> str:
        head = _LIST_MARKUP.match(entry[0])
        plain = f"{head[1]}: {entry[0][head.end() :]}" if head else ""
        return "" if take(f".\n\nArgs:\n{textwrap.indent(plain, '  ')}", DocstringStyle.GOOGLE) else entry[0]

    def numpy_entry(entry: re.Match[str]) -> str:
        return "" if take(f".\n\nParameters\n----------\n{entry[0]}", DocstringStyle.NUMPYDOC) else entry[0]

    def sphinx_entry(entry: re.Match[str]) -> str:
        is_read = entry["entry"].startswith("type ") or take(f".\n\n:{entry['entry']}", DocstringStyle.REST)
        return "" if is_read else entry[0]

    text = _GOOGLE.sub(lambda section: _ENTRY.sub(google_entry, textwrap.dedent(section["body"])), docstring)
    text = _NUMPY.sub(lambda section: _ENTRY.sub(numpy_entry, section["body"]), text)
    text = _BULLET.sub(google_entry, _SPHINX.sub(sphinx_entry, text))
    return re.sub(r"\n{3,}", "\n\n", text).strip(), notes
