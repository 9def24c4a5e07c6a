"""What makes a model choose a tool badly, or fill in its arguments badly, and what lets it do harm twice."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from surecall._utils.text import clip, dumps, spell_out
from surecall.guards.canonical import canonical
from surecall.guards.refusal import Refusal
from surecall.protocol.context import ToolContext
from surecall.routing.text import terms
from surecall.routing.types import ToolCard
from surecall.tools.declaration import AnyTool
from surecall.tools.lint import words
from surecall.tools.schema.decoding import decode_arguments
from surecall.tools.schema.json_schema import Schema, UnusableSchema, branches, choices, inline
from surecall.tools.schema.parameters import SchemaParameters

Rule = Literal[
    "when-to-use",
    "undescribed-parameter",
    "undescribed-values",
    "no-unit",
    "should-be-enum",
    "does-everything",
    "too-alike",
    "bad-example",
    "unusable-schema",
    "no-key",
    "mixed-currencies",
]
RULES = get_args(Rule)
_MOST_PARAMETERS = 20
_ALIKE = 0.85  # cosine of two tools' words, weighted by rarity
_Problems = Iterator[tuple[Rule, str, str]]  # with the problem and its cure


@dataclass(frozen=True)
class Finding:
    tool: str
    rule: Rule
    problem: str
    cure: str


@dataclass(frozen=True)
class _Parameter:
    path: str
    schema: Schema
    options: list[Schema]  # its alternatives, and those of its items
    values: list[object]
    siblings: list[str]

    @property
    def name(self) -> str:
        return spell_out(self.path.rpartition(".")[2]).replace("-", " ").lower()

    @property
    def description(self) -> str:
        return " ".join(dict.fromkeys(str(option.get("description") or "") for option in self.options)).strip()

    def has(self, *keys: str) -> bool:
        return any(key in option for option in self.options for key in keys)

    def is_a(self, *kinds: str) -> bool:
        return any(kind in option.get("type", "") for option in self.options for kind in kinds)


def find_problems(tools: Sequence[AnyTool | ToolCard]) -> list[Finding]:
    cards = [tool if isinstance(tool, ToolCard) else tool.card for tool in tools]
    findings = []
    for tool, card, lookalike in zip(tools, cards, _lookalikes(cards), strict=True):
        problems = [*_of_purpose(card), *_of_schema(card)]
        if not isinstance(tool, ToolCard):
            problems += [*_of_examples(tool), *_of_guards(tool)]
        if lookalike:
            problems.append(
                ("too-alike", f"it reads almost like {lookalike}", "Merge them, or say in each when to use it")
            )
        findings += [Finding(card.name, *problem) for problem in problems]
    return findings


def _of_purpose(card: ToolCard) -> _Problems:
    if not card.requests and not words.WHEN_TO_USE.search(card.description):
        problem = "its description does not say when to use it" if card.description else "it has no description"
        yield "when-to-use", problem, 'Add a sentence such as "Use when the user …" or "当用户…时使用"'
    if found := words.ANYTHING.search(card.description):
        yield "does-everything", f'its description says "{found[0]}"', "Split it into one tool for each job"


def _of_guards(tool: AnyTool) -> _Problems:
    policy = tool.policy
    if policy.effect == "dangerous" and not (policy.key or policy.repeatable):
        problem = "it is dangerous and has no key, so a second run can do the same thing again"
        yield "no-key", problem, 'Name the parameters that make it one operation, as with key=Key("order_id")'
    by_limit = {f"the limit {limit.name}": limit.scope for limit in policy.limits}
    for option, path in policy.sums:
        for currency in _currencies(tool.parameters.schema, path):
            if currency not in by_limit.get(option, ()):
                problem = f"{option} takes `{path}` as it is, whatever `{currency}` says"
                cure = "Give it a function that returns the amount in one currency"
                yield "mixed-currencies", problem, cure + (f', or per="{currency}"' if option in by_limit else "")


def _currencies(schema: Schema, amount: str) -> Iterator[str]:
    """The parameters beside or above an amount that name its currency, unless they allow only one."""
    try:
        found = list(_parameters(root := inline(schema), root))
    except UnusableSchema:
        return
    for each in found:
        is_near = amount.startswith(each.path.removesuffix(each.path.rpartition(".")[2]))
        if is_near and words.CURRENCY.search(each.name) and len(each.values) != 1 and each.path != amount:
            yield each.path


def _of_schema(card: ToolCard) -> _Problems:
    try:
        root = inline(card.parameters)
        parameters = list(_parameters(root, root))
        problems = [problem for parameter in parameters for problem in _of_parameter(parameter, card, root)]
        problems += _of_samples("the arguments", root, root)
    except (UnusableSchema, TypeError, AttributeError, RecursionError) as error:  # a file's schema may hold anything
        cause = error if isinstance(error, UnusableSchema) else "a keyword has a value of the wrong type"
        yield "unusable-schema", f"its parameters cannot be read: {cause}", "Make them a valid JSON Schema"
        return
    yield from problems
    if (count := len(root.get("properties", ()))) > _MOST_PARAMETERS:
        yield "does-everything", f"it has {count} parameters", "Split it into one tool for each job"


def _parameters(schema: Schema, root: Schema, prefix: str = "") -> Iterator[_Parameter]:
    """Nested ones too. A recursive type is read once, where it is defined."""
    for name, definition in schema.get("$defs", {}).items():
        yield from _parameters(definition, root, f"{name}.")
    for name, part in schema.get("properties", {}).items():
        if isinstance(part, dict):
            own = branches(part, root)
            options = [*own, *(item for option in own if "items" in option for item in branches(option["items"], root))]
            yield _Parameter(prefix + name, part, options, choices(part, root), list(schema["properties"]))
            yield from _parameters(part, root, f"{prefix}{name}.")
    for inner in (schema.get("items"), *(each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ()))):
        if isinstance(inner, dict):
            yield from _parameters(inner, root, prefix)


def _of_parameter(parameter: _Parameter, card: ToolCard, root: Schema) -> _Problems:
    shown = f"`{parameter.path}`"
    in_prose = (
        found[0] for found in words.PARAMETER_NOTE.finditer(card.description) if parameter.path in found.groups()
    )
    text = " ".join([parameter.description, *in_prose]).strip()
    if not text and not parameter.has("properties", "const"):
        yield "undescribed-parameter", f"{shown} has no description", "Say what it is, and in what form"
    if unclear := _unclear_values(parameter, text, card.description):
        listed = clip(", ".join(map(str, unclear)), 80)
        yield "undescribed-values", f"{shown} does not say what {listed} mean", "Describe each, as with Meanings({…})"
    if _lacks_unit(parameter, text, card.description):
        yield "no-unit", f"{shown} is a quantity with no unit", 'Name the unit, as with Unit("seconds")'
    is_free = parameter.is_a("string") and not parameter.values and not parameter.has("pattern", "format")
    if is_free and words.lists_choices(text):
        yield "should-be-enum", f"{shown} lists its choices but takes any string", "Make it a Literal[…] or an enum"
    if "." not in parameter.path and words.SELECTOR.fullmatch(parameter.name):
        jobs = words.jobs(" ".join(map(str, parameter.values)) or text)
        if len(jobs) >= 3 or (is_free and parameter.name == "action" and not text):
            yield "does-everything", f"{shown} chooses among different jobs", "Split it into one tool for each job"
    yield from _of_samples(shown, parameter.schema, root)


def _unclear_values(parameter: _Parameter, text: str, prose: str) -> list[object]:
    """Codes need a meaning. Plain words do only if nothing says what they are a choice of."""
    values = [value for value in parameter.values if not isinstance(value, bool) and value != ""]
    if len(values) < 2 or any("const" in option and "description" in option for option in parameter.options):
        return []
    said = _spaced(f"{text} {prose}")
    unnamed = [value for value in values if _spaced(str(value)) not in said]
    if not text or set() < set(terms(text)) <= set(terms(parameter.name)):
        return unnamed
    if any(kind.search(f"{parameter.name} {text}") for kind in (words.COUNTED, words.UNIT, words.WELL_KNOWN_CODES)):
        return []
    codes = [value for value in unnamed if words.CODE.fullmatch(str(value))]
    return codes if 2 * len(codes) >= len(values) else []


def _spaced(text: str) -> str:
    """With a space around each word and each Chinese character, so that `in` matches whole words."""
    return f" {' '.join(re.findall(r'[A-Za-z0-9]+|[^ -~]', text))} "


def _lacks_unit(parameter: _Parameter, text: str, prose: str) -> bool:
    if not parameter.is_a("number", "integer") or parameter.values:
        return False
    if not (words.QUANTITY_NAME.search(parameter.name) or words.QUANTITY_TEXT.search(text)):
        return False
    return not (
        words.UNIT.search(f"{parameter.name} {text}")
        or words.COUNTED.search(f"{parameter.name} {text}")
        or words.UNIT_IN_PROSE.search(prose)
        or any(words.UNIT_PARAMETER.search(sibling) for sibling in parameter.siblings)
    )


def _of_samples(shown: str, schema: Schema, root: Schema) -> _Problems:
    """A schema's own `examples`, and OpenAPI's `example`."""
    samples = schema.get("examples")
    for sample in [*(samples if isinstance(samples, list) else ()), *filter(None, [schema.get("example")])]:
        alone = SchemaParameters({"properties": {"value": schema}, "$defs": root.get("$defs", {})}, {})
        try:
            alone.validate({"value": sample}, ToolContext())
        except Refusal as refusal:
            problem = f"the example {clip(dumps(sample), 60)} for {shown} fails: {refusal.message}"
            yield "bad-example", problem, "Mend the example or the schema"


def _of_examples(tool: AnyTool) -> _Problems:
    for example in tool.policy.examples:
        if example.arguments is not None:
            try:
                arguments = decode_arguments(dumps(canonical(example.arguments)), tool.parameters.position)
                tool.parameters.validate(arguments, ToolContext())
            except Exception as error:  # validators are the user's code
                problem = f"the example {clip(dumps(example.request), 60)} fails: {error}"
                yield "bad-example", problem, "Mend the example or the signature"


def _lookalikes(cards: Sequence[ToolCard]) -> Iterator[str | None]:
    """For each tool, the earlier one that a model could hardly tell from it."""
    named = [set(terms(card.name)) for card in cards]
    described = [set(terms(card.description)) for card in cards]
    # A copied description confuses under any name, and a shared name confuses under a shorter one.
    views = [_nearest(described), _nearest([name | text for name, text in zip(named, described, strict=True)])]
    for matches in zip(*views, strict=True):
        likeness, other = max(matches)
        yield cards[other].name if likeness >= _ALIKE else None


def _nearest(documents: list[set[str]]) -> Iterator[tuple[float, int]]:
    holders = defaultdict(list)
    for place, document in enumerate(documents):
        for term in document:
            holders[term].append(place)
    places = {term: np.array(found) for term, found in holders.items()}
    weights = {term: math.log(1 + max(len(documents), 100) / len(found)) ** 2 for term, found in holders.items()}
    norms = np.sqrt([sum(weights[term] for term in document) or 1 for document in documents])
    for place, document in enumerate(documents):
        shared = np.zeros(len(documents))
        for term in document:
            shared[places[term]] += weights[term]
        shared[place:] = 0
        likeness = shared / norms / norms[place]
        yield float(likeness.max()), int(likeness.argmax())
