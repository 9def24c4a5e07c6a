"""What to say when a library of an optional extra is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from surecall.protocol.errors import MissingExtra


@contextmanager
def needs_extra(extra: str, needer: str, otherwise: str = "") -> Iterator[None]:
    """Goes around the import. `otherwise` is a way to do without the extra."""
    try:
        yield
    except ImportError as error:
        cure = f"pip install 'surecall[{extra}]'{otherwise and f', or {otherwise}'}"
        raise MissingExtra(f"{needer} needs the `{extra}` extra: {cure}") from error
