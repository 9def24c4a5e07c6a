"""Looking for a call's values in one message after another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from surecall.guards.grounding.fields import Field, Path, at_path, fields_in, parsed, quoted_fields
from surecall.guards.grounding.finder import Finder, as_reading, is_id, is_one_value
from surecall.guards.grounding.repeated_arguments import RepeatedArguments
from surecall.guards.grounding.trust import only_fields

USER = "user"
_Filling = Literal["ids", "names", None]  # the values that count only where they fill their field


@dataclass(frozen=True)
class Evidence:
    """What the user said, or a trusted result with the arguments of its call."""

    text: str
    tool: str = ""
    arguments: Any = None
    fields: Sequence[str] = ()  # the trusted ones, if the result has others too

    @property
    def origin(self) -> str:
        return f"tool:{self.tool}" if self.tool else USER


@dataclass(frozen=True)
class Derivation:
    """A result that has the value, but may have built it from these arguments.

    It counts only if they are grounded too.
    """

    origin: str
    arguments: frozenset[str]


def split_source(source: str) -> tuple[str, Path]:
    """Splits a source into a tool's name and a path into its result."""
    name, *path = source.split(".")
    return name, tuple(path)


class Search:
    """Looks for values that must all come from the same `sources`, or from any source if there are none."""

    def __init__(self, values: Sequence[Any], sources: Sequence[str] = ()) -> None:
        readings = [as_reading(value) for value in values]
        self._values = list(dict.fromkeys(readings))
        places = {value: place for place, value in enumerate(self._values)}
        self._places = [places[reading] for reading in readings]
        self._finder = Finder(self._values)
        self._takes_user = not sources or USER in sources
        self._takes_any_tool = not sources
        self._paths: dict[str, list[Path]] = defaultdict(list)
        for name, path in (split_source(source) for source in sources if source != USER):
            self._paths[name].append(path)
        self._origins: dict[int, str] = {}
        self._derivations: dict[int, set[Derivation]] = defaultdict(set)

    @property
    def is_done(self) -> bool:
        return len(self._origins) == len(self._values)

    @property
    def origins(self) -> list[str | None]:
        """For each value, `user`, `tool:NAME`, or None while it has no source."""
        return [self._origins.get(place) for place in self._places]

    @property
    def doubtful_arguments(self) -> set[str]:
        """The arguments that would ground a value that is still missing, if they had a source themselves."""
        open_ones = (found for place, found in self._derivations.items() if place not in self._origins)
        return {argument for found in open_ones for derivation in found for argument in derivation.arguments}

    def names(self, tool: str) -> bool:
        return tool in self._paths

    def mentioned_in(self, text: str) -> set[int]:
        """The missing values that stand anywhere in a part of a result. Only the whole can tell whether they count."""
        if self.is_done or not self._takes_any_tool:
            return set()
        return {place for field in fields_in(text) for place in self._finder.find(field)} - self._origins.keys()

    def look_in(self, evidence: Evidence, among: set[int] | None = None) -> None:
        repeated = None
        for field, filling in self._fields(evidence):
            for place in self._found_in(field, filling):
                if place in self._origins or (among is not None and place not in among):
                    continue
                repeated = repeated or RepeatedArguments(evidence.arguments, self._finder)
                if repeated.repeats(place, field):
                    continue
                if arguments := repeated.made_from(self._values[place]):
                    self._derivations[place].add(Derivation(evidence.origin, frozenset(arguments)))
                else:
                    self._origins[place] = evidence.origin
            if self.is_done:
                return

    def vouch_for(self, arguments: set[str]) -> None:
        """Records that these `doubtful_arguments` are grounded, and so are the values that were built from them."""
        for place, found in self._derivations.items():
            if origins := sorted(each.origin for each in found if each.arguments <= arguments):
                self._origins.setdefault(place, origins[0])

    def _found_in(self, field: Field, filling: _Filling) -> set[int]:
        found = self._finder.find(field, names_fill_it=filling == "names")
        if found and filling == "ids" and not is_one_value(field):
            return {place for place in found if not is_id(self._values[place])} | self._finder.equal_to(field)
        return found

    def _fields(self, evidence: Evidence) -> Iterator[tuple[Field, _Filling]]:
        if not evidence.tool:
            paths: list[Path] = [()] if self._takes_user else []
        else:
            paths = [()] if self._takes_any_tool else self._paths.get(evidence.tool, [])
        if self.is_done or not paths:
            return
        data = only_fields(evidence.text, evidence.fields) if evidence.fields else parsed(evidence.text)
        filling: _Filling = "ids" if evidence.tool and self._takes_any_tool else None
        if filling and isinstance(data, str):
            free_text, data = quoted_fields(data)
            yield from ((field, None) for field in fields_in(free_text))
        for path in paths:
            seen = set()
            # Wrapped in a list, so that a single text at the path is treated as a field, and not as free text.
            for field in fields_in(list(at_path(data, path)) if path else data, all_keys=not evidence.tool):
                if field not in seen:
                    seen.add(field)
                    yield field, "names" if path else filling
