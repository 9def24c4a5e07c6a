"""Annotations that explain a parameter to the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import GetJsonSchemaHandler
from pydantic_core import CoreSchema


@dataclass(frozen=True)
class Unit:
    """The unit of a quantity, told to the model."""

    name: str

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "x-unit": self.name}


@dataclass(frozen=True, eq=False)
class Meanings:
    """What each value of a `Literal` or an enum means, told to the model."""

    values: Mapping[Any, str]

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "x-meanings": [[getattr(k, "value", k), v] for k, v in self.values.items()]}
