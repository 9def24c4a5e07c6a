"""Following a `$ref` within one document."""

from typing import Any
from urllib.parse import unquote


def pointed_at(document: Any, reference: Any) -> Any:
    """What a reference such as `#/$defs/Order` names. Raises `LookupError`, which says why there is nothing."""
    if not isinstance(reference, str) or not f"{reference}/".startswith("#/"):
        raise LookupError(f"$ref {reference!r} is not within the document: bundle it into one file")
    try:
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            document = document[int(key) if isinstance(document, list) else key]
    except (LookupError, ValueError, TypeError):
        document = None
    if not isinstance(document, dict | bool):
        raise LookupError(f"$ref {reference!r} leads nowhere")
    return document
