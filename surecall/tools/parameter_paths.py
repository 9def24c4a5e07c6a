"""The parameters that a key, a limit or a lock names. A name with dots leads into a parameter, and through lists."""

import itertools
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from surecall.core.reservations import USER
from surecall.guards.refusal import Refusal
from surecall.protocol.errors import DeclarationError
from surecall.protocol.option_checks import seconds
from surecall.tools.options import Limit, ToolPolicy
from surecall.tools.schema.json_schema import Position, Schema

_DEEPEST_LISTS = 8
_MOST_COMBINATIONS = 100_000


def value_at(arguments: Any, path: str) -> Any:
    """None where there is none."""
    if isinstance(arguments, list):
        return [value_at(item, path) for item in arguments]
    if not isinstance(arguments, Mapping):
        return None
    name, _, rest = (path, "", "") if path in arguments else path.partition(".")
    return value_at(arguments.get(name), rest) if rest else arguments.get(name)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


class Leaf(NamedTuple):
    value: Any
    position: tuple[int, ...]  # in the lists above it
    is_of_empty_list: bool = False


def combinations(arguments: Mapping[str, Any], paths: Sequence[str]) -> Iterator[dict[str, Leaf]]:
    """The values of these paths that belong together. Those that lead through one list go item by item."""
    steps = {path: (path,) if path in arguments else tuple(path.split(".")) for path in paths}
    for count, row in enumerate(_combinations(arguments, steps, ())):
        if count == _MOST_COMBINATIONS:
            raise Refusal("invalid_arguments", f"{', '.join(paths)}: there are too many items for one call.")
        yield row


def _combinations(
    value: Any, steps: dict[str, tuple[str, ...]], position: tuple[int, ...]
) -> Iterator[dict[str, Leaf]]:
    if value == []:
        yield dict.fromkeys(steps, Leaf(None, position, is_of_empty_list=True))
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _combinations(item, steps, (*position, place))
    else:
        fields, below = value if isinstance(value, Mapping) else {}, defaultdict[str, dict[str, tuple[str, ...]]](dict)
        for path, (name, *rest) in ((path, names) for path, names in steps.items() if names):
            below[name][path] = tuple(rest)
        here = {path: Leaf(value, position) for path, names in steps.items() if not names}
        parts = (
            itertools.islice(_combinations(fields.get(name), inner, position), _MOST_COMBINATIONS + 1)
            for name, inner in below.items()
        )
        for rows in itertools.product(*parts):
            yield dict(ChainMap(here, *rows))


def named_parameters(policy: ToolPolicy) -> list[tuple[str, str]]:
    """Each path, after the option that names it."""
    named = [("key", path) for path in policy.key.parameters] if policy.key else []
    named += [("lock", policy.lock)] if policy.lock is not None else []
    for limit in policy.limits:
        named += [(f"the limit {limit.name}", path) for path in limit.scope if path != USER]
    return named + policy.sums


def require_parameters_exist(policy: ToolPolicy, schema: Schema) -> None:
    for option, path in named_parameters(policy):
        if not _places(schema, path):
            raise DeclarationError(f"{option} names `{path}`, but the parameters are {list(schema['properties'])}")
    for option, path in policy.sums:
        if not any({"number", "integer"} & place.by_type.keys() for place in _places(schema, path)):
            raise DeclarationError(f"{option} sums `{path}`, which is not a number")
    names = [limit.name for limit in policy.limits]
    if twice := [name for name in names if names.count(name) > 1]:
        raise DeclarationError(f"two of its limits are named {twice[0]}: rename one")


def _places(schema: Schema, path: str) -> list[Position]:
    places = [Position(schema)]
    for name in [path] if path in schema["properties"] else path.split("."):
        declaring = (each for each in places if any(name in option.get("properties", ()) for option in each.options))
        places = [inner for place in declaring for inner in _through_lists(place.member(name))]
    return places


def _through_lists(place: Position) -> Iterator[Position]:
    for _ in range(_DEEPEST_LISTS):
        yield place
        if "array" not in place.by_type or not any("items" in option for option in place.options):
            return
        place = place.by_type["array"].member(0)


def require_consistent_limits(policies: Iterable[tuple[str, ToolPolicy]]) -> None:
    """Tools that share a limit must measure the same thing. Each may have a ceiling of its own."""
    first: dict[str, tuple[str, Limit]] = {}
    for tool, limit in ((tool, limit) for tool, policy in policies for limit in policy.limits):
        other, shared = first.setdefault(limit.name, (tool, limit))
        if differing := [name for name, value in _measure(limit).items() if _measure(shared)[name] != value]:
            raise DeclarationError(
                f"{other} and {tool} share the limit {limit.name}, but differ in `{differing[0]}`: "
                "make them agree, or rename one limit"
            )


def _measure(limit: Limit) -> dict[str, object]:
    within = limit.within and seconds("within", limit.within)
    return {"sum": limit.sum is None, "per": [name == USER for name in limit.scope], "within": within}
