"""The resources by which a key knows an operation."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from surecall._utils.text import clip, dumps
from surecall.core.reservations import Reservation, key_resource
from surecall.guards.refusal import Refusal
from surecall.guards.secrets import scrub
from surecall.protocol.limits import MAX_RESERVATIONS
from surecall.tools.parameter_paths import combinations, value_at


def key_reservations(
    paths: Sequence[str], names: Sequence[str], tenant: str, arguments: Mapping[str, Any], secrets: Collection[str]
) -> list[Reservation]:
    """A key on a list holds each item, and the list as a whole. It holds them under each of the tool's `names`."""
    whole = {path: value_at(arguments, path) for path in paths}
    if all(value is None for value in whole.values()):
        raise Refusal("invalid_arguments", f"Give {' or '.join(whole)}: it tells one {names[0]} from another.")
    resources: dict[str, dict[str, str]] = {key_resource(tenant, name, whole): {} for name in names}
    for row in combinations(arguments, paths):
        item = {path: leaf.value for path, leaf in row.items()}
        listed = {path: leaf.value for path, leaf in row.items() if leaf.position}
        for name in names if any(value is not None for value in item.values()) else ():
            resources.setdefault(key_resource(tenant, name, item), labels(listed, secrets))
        require_few(", ".join(listed), len(resources) // len(names) - 1)
    return [Reservation(kind="key", resource=resource, per=per) for resource, per in resources.items()]


def labels(values: dict[str, Any], secrets: Collection[str]) -> dict[str, str]:
    masked = scrub(values, secrets)
    return {path: clip(value if isinstance(value, str) else dumps(value), 256) for path, value in masked.items()}


def require_few(path: str, count: int) -> None:
    if count > MAX_RESERVATIONS:
        raise Refusal("invalid_arguments", f"{path}: one call may name at most {MAX_RESERVATIONS:,}.")
