"""A MkDocs hook that adds the README, and each file outside docs/ that a page links to, to the site.

So the same relative links work in the repository and on the site.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")
LANGUAGES = {".py": "python", ".ts": "typescript", ".yml": "yaml", ".yaml": "yaml", ".json": "json", ".sh": "sh"}

_sources: dict[str, Path] = {}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    _sources.clear()
    queue = [ROOT / "README.md", *DOCS.glob("*.md")]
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
    if source.suffix != ".md":
        return markdown

    def on_site(link: re.Match[str]) -> str:
        target = _target(source, link[0])
        return os.path.relpath(_uri(target), Path(page.file.src_uri).parent) if target.is_file() else link[0]

    return LINK.sub(on_site, markdown)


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
