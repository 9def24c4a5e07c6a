"""A model's Markdown as HTML. Nothing in it loads or runs anything, and a link shows where it leads."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from surecall.console.visible import visible

_MOST_CHARS = 50_000  # a longer text is shown as it is


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """A path would lead to one of the console's own pages."""
        try:
            parts = urlsplit(url)
        except ValueError:
            return False
        return parts.scheme == "mailto" or (parts.scheme in ("http", "https") and bool(parts.hostname))


def _text(_: Any, tokens: Sequence[Token], place: int, *__: Any) -> str:
    return str(visible(tokens[place].content))


def _code(_: Any, tokens: Sequence[Token], place: int, *__: Any) -> str:
    token = tokens[place]
    code = f"<code>{visible(token.content)}</code>"
    return f'<pre tabindex="0">{code}</pre>' if token.block else code


def _link_close(_: Any, tokens: Sequence[Token], place: int, *__: Any) -> str:
    opening = next(tokens[each] for each in range(place, -1, -1) if tokens[each].type == "link_open")
    address = urlsplit(str(opening.attrs["href"]))
    host = "" if opening.markup == "autolink" else address.hostname or address.path
    return f'</a> <span class="meta">({visible(host)})</span>' if host else "</a>"


_PARSER = _Markdown("js-default", {"breaks": True}).disable("image")
for _name, _rule in {
    **dict.fromkeys(("code_inline", "code_block", "fence"), _code),
    "text": _text,
    "link_close": _link_close,
    "table_open": lambda *_: '<div class="table" tabindex="0"><table>',
    "table_close": lambda *_: "</table></div>",
    "heading_open": lambda *_: '<p class="title">',  # the page has headings of its own
    "heading_close": lambda *_: "</p>",
}.items():
    _PARSER.add_render_rule(_name, _rule)


def markdown(text: object) -> Markup:
    if len(text := str(text)) > _MOST_CHARS:
        return Markup('<p class="words">{}</p>').format(visible(text))
    tokens = _PARSER.parse(text)
    for token in (each for block in tokens for each in (block, *(block.children or ()))):
        if style := token.attrs.pop("style", None):  # a column's alignment. The page's policy allows no style
            token.attrs["class"] = str(style).removeprefix("text-align:")
        if token.type == "link_open":
            token.attrs |= {"rel": "noreferrer nofollow", "target": "_blank"}
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))
