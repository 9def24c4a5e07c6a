"""`surecall init`: write a small project."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from surecall.protocol.errors import SurecallError

TEMPLATES = Path(__file__).with_name("templates")


def init(folder: Annotated[Path, typer.Argument(help="Where to write it. It is made if need be.")]) -> None:
    """Write a small project: an agent, two tools, a test and an example of the settings."""
    folder = folder.expanduser()
    templates = {folder / template.stem: template for template in sorted(TEMPLATES.glob("*.template"))}
    if taken := [path.name for path in templates if os.path.lexists(path)]:
        raise SurecallError(f"{folder} already has {', '.join(taken)}, so nothing was written. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, template in templates.items():
            with path.open("xb") as file:
                file.write(template.read_bytes())
    except OSError as error:
        raise SurecallError(f"Cannot write a project to {folder}: {error.strerror}. Name another folder.") from None
    typer.echo(f"Wrote {', '.join(path.name for path in templates)}. Next:\n")
    typer.echo(f"  cd {shlex.quote(str(folder))}\n  pip install pytest && pytest\n  surecall dev agent:agent")
