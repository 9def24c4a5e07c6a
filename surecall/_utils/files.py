"""Reading the text files that users write."""

from collections.abc import Iterator
from pathlib import Path

from surecall.protocol.errors import SurecallError
from surecall.protocol.limits import MAX_FILE_BYTES


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SurecallError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB. Split it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SurecallError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SurecallError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbers the lines of a JSON Lines file, and skips blank ones.

    `splitlines` would also split at U+2028 in a string.
    """
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
