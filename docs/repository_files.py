"""A MkDocs hook that adds the README, and each file outside docs/ that a page links to, to the site.

So the same relative links work in the repository and on the site.
It also publishes llms.txt, which leads to each page as Markdown.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.nav import Navigation
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")
LANGUAGES = {".py": "python", ".ts": "typescript", ".yml": "yaml", ".yaml": "yaml", ".json": "json", ".sh": "sh"}

_sources: dict[str, Path] = {}
_pages: dict[str, str] = {}  # as Markdown, with the site's links
_sections: dict[str, list[Page]] = {}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    _sources.clear()
    queue = [ROOT / "README.md", *DOCS.rglob("*.md")]
    for source in queue:
        uri = _uri(source)
        if uri in _sources or not source.is_file():
            continue
        _sources[uri] = source
        if not source.is_relative_to(DOCS):
            files.append(File.generated(config, uri, content=_as_markdown(source)))
        if source.suffix == ".md":
            queue += [_target(source, link) for link in LINK.findall(source.read_text(encoding="utf-8"))]
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    source = _sources[page.file.src_uri]

    def on_site(link: re.Match[str]) -> str:
        target = _target(source, link[0])
        return os.path.relpath(_uri(target), Path(page.file.src_uri).parent) if target.is_file() else link[0]

    _pages[page.file.src_uri] = LINK.sub(on_site, markdown) if source.suffix == ".md" else markdown
    return _pages[page.file.src_uri]


def on_nav(nav: Navigation, **_: object) -> None:
    _sections.update({section.title: section.children for section in nav.items if section.is_section})


def on_post_build(config: MkDocsConfig) -> None:
    site = Path(config.site_dir)
    for uri, text in _pages.items():
        (site / uri).write_text(text, encoding="utf-8")
    lines = [
        f"# {config.site_name}",
        "",
        f"> {config.site_description}.",
        "",
        "[The overview](index.md) has an example.",
    ]
    for title, pages in _sections.items():
        lines += ["", f"## {title}", ""]
        for page in pages:
            topics = ", ".join(re.findall(r"^## (.*)", _pages[page.file.src_uri], re.MULTILINE)[:12])
            lines.append(f"- [{page.title}]({page.file.src_uri}): {topics}")
    (site / "llms.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _target(source: Path, link: str) -> Path:
    target = (source.parent / link).resolve()
    return target / "README.md" if target.is_dir() else target


def _uri(source: Path) -> str:
    if source == ROOT / "README.md":
        return "index.md"
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    name = source.relative_to(ROOT).as_posix().lstrip(".")  # MkDocs leaves out hidden files
    return f"repository/{name.removesuffix('.md')}.md"


def _as_markdown(source: Path) -> str:
    text = source.read_text(encoding="utf-8")
    if source.suffix == ".md":
        return text
    return f"# `{source.relative_to(ROOT)}`\n\n````{LANGUAGES.get(source.suffix, 'text')}\n{text}````\n"
