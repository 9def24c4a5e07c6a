"""LangChain's tools."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack, get_args

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from surecall._utils.extras import needs_extra
from surecall.guards.canonical import canonical
from surecall.guards.parameter_guards import AnyGuard
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import DeclarationError, ToolError
from surecall.protocol.payloads import Effect
from surecall.tools.declaration import AnyTool, Tool, make_policy, naming
from surecall.tools.options import ToolOptions
from surecall.tools.schema.guarded_values import Found, Hints, declared_guards
from surecall.tools.schema.json_schema import tidy
from surecall.tools.schema.parameters import SchemaParameters, SchemaWriter, run_validator, validators_in
from surecall.tools.schema.patterns import bounded_validator

with needs_extra("langchain", "from_langchain"):
    from langchain_core.messages import ToolMessage
    from langchain_core.messages.tool import ToolOutputMixin
    from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, ToolException
    from langchain_core.tools import Tool as SingleInputTool

    from surecall.tools.sources.langchain_internals import injected_names, is_async, reserved_names

_Suppliers = Mapping[str, Callable[[ToolContext], Any]]
_ONE_STRING = {"properties": {"input": {"type": "string"}}, "required": ["input"]}


def from_langchain(
    tool: BaseTool,
    effect: Effect = "dangerous",
    *,
    name: str | None = None,
    description: str | None = None,
    guards: Mapping[str, Sequence[AnyGuard]] | None = None,
    inject: _Suppliers | None = None,
    **options: Unpack[ToolOptions],
) -> AnyTool:
    """Declare a LangChain tool. It is dangerous, and its results ground nothing, until the options say otherwise.

    `inject` gives each of its injected arguments a function of the `ToolContext`.
    """
    if not isinstance(tool, BaseTool):
        raise DeclarationError(f"from_langchain takes one LangChain tool, not a {type(tool).__name__}")
    with naming(name or tool.name):
        suppliers: _Suppliers = {}
        if isinstance(tool.args_schema, dict):
            parameters = SchemaParameters(tool.args_schema, guards or {})
        elif isinstance(tool, SingleInputTool) and tool.args_schema is None:
            parameters = SchemaParameters(_ONE_STRING, guards or {})
        else:
            parameters = _ModelParameters(tool, guards or {}, inject or {})
            suppliers = parameters.suppliers
        if unknown := sorted((inject or {}).keys() - suppliers.keys()):
            raise DeclarationError(f"inject names {unknown}, but its injected arguments are {list(suppliers)}")
        function = _caller(tool, parameters.schema, suppliers)
        options.setdefault("trusted", False)
        description = description or tool.description.strip() or tool.name
        return Tool(function, name or tool.name, description, parameters, make_policy(effect, options))


class _ModelParameters(SchemaParameters):
    """Checked by the tool's own pydantic model, which also holds the arguments that the model never sees."""

    def __init__(self, tool: BaseTool, guards: Mapping[str, Sequence[AnyGuard]], inject: _Suppliers) -> None:
        model, shown = tool.get_input_schema(), tool.tool_call_schema
        if not (issubclass(model, BaseModel) and isinstance(shown, type) and issubclass(shown, BaseModel)):
            raise DeclarationError("its args_schema is a pydantic 1 model: derive it from pydantic.BaseModel")
        try:
            schema = tidy(shown.model_json_schema(schema_generator=SchemaWriter))
        except PydanticUserError:
            raise DeclarationError("an argument cannot be sent as JSON: mark it with InjectedToolArg") from None
        if renamed := [name for name in shown.model_fields if name.startswith("v__")]:
            raise DeclarationError(
                f"LangChain loses its argument `{renamed[0][3:]}`: rename it, or give an args_schema"
            )
        schema.pop("description", None)  # the tool's own, again
        super().__init__(schema, guards)
        self._model, self._validator = model, bounded_validator(TypeAdapter(model))
        self.validators = list(validators_in(model.__pydantic_core_schema__))
        self._annotations = {name: model.model_fields[name].rebuild_annotation() for name in shown.model_fields}
        self._hints = {name: Hints([annotation]) for name, annotation in self._annotations.items()}
        for name, annotation in self._annotations.items():
            self.declared_guards += declared_guards(annotation, name, model.model_fields[name].default)
        self.suppliers: dict[str, Callable[[ToolContext], Any]] = {}
        for name in sorted((model.model_fields.keys() | injected_names(tool)) - shown.model_fields.keys()):
            field = model.model_fields.get(name)
            metadata = get_args(field.rebuild_annotation()) if field else ()
            if name in inject:
                if not callable(inject[name]):
                    raise DeclarationError(f'give a function: inject={{"{name}": lambda ctx: …}}')
                self.suppliers[name] = inject[name]
            elif name == "tool_call_id" or any(InjectedToolCallId in (item, type(item)) for item in metadata):
                self.suppliers[name] = lambda ctx: ctx.call_id
            elif field is None or field.is_required():
                raise DeclarationError(f'say where `{name}` comes from: inject={{"{name}": lambda ctx: ctx.user}}')
            else:
                self.suppliers[name] = functools.partial(_default_of, field)

    def validate(self, arguments: dict[str, Any], ctx: ToolContext) -> dict[str, Any]:
        injected = {name: supply(ctx) for name, supply in self.suppliers.items() if name in self._model.model_fields}
        checked = run_validator(self._validator, {**arguments, **injected}, ctx, by_name=True)
        variadic = {"args", "kwargs"} - checked.model_fields_set  # LangChain makes fields of `*args` and `**kwargs`
        values = {name: getattr(checked, name) for name in self._annotations}
        if self._guards.needed:
            self._guards.require_needed(canonical(values))
        return {name: value for name, value in values.items() if value is not None or name not in variadic}

    def guarded(self, name: str, value: Any) -> Found:
        yield from super().guarded(name, value)
        yield from self._hints[name].find(value, name)


def _default_of(field: FieldInfo, ctx: ToolContext) -> Any:
    return field.get_default(call_default_factory=True, validated_data={})


def _caller(tool: BaseTool, schema: dict[str, Any], suppliers: _Suppliers) -> Callable[..., Any]:
    # Given a plain schema, LangChain does not validate again: a validator that converts a value must run only once.
    # With no error handler it raises, where it would return the error as if it were a result.
    # With an artifact to split off, it would raise for a result of the wrong shape, although the tool has run.
    plain = {"handle_tool_error": False, "handle_validation_error": False, "response_format": "content"}
    bare = tool.model_copy(update={"args_schema": schema, **plain})
    reserved = reserved_names(tool)
    if not isinstance(tool, StructuredTool) and (taken := sorted(reserved & schema["properties"].keys())):
        raise DeclarationError(f"LangChain would replace its argument `{taken[0]}` with a value of its own: rename it")

    def prepared(ctx: ToolContext, values: dict[str, Any]) -> tuple[BaseTool, dict[str, Any]]:
        arguments = {**values, **{name: supply(ctx) for name, supply in suppliers.items()}}
        direct = {name: arguments.pop(name) for name in reserved & arguments.keys()}
        return _given_directly(bare, direct) if direct else bare, arguments

    def call(ctx: ToolContext, values: dict[str, Any]) -> Any:
        runner, arguments = prepared(ctx, values)
        with _as_tool_error(tool):
            return _content(tool, runner.run(arguments, config={}))

    async def call_async(ctx: ToolContext, values: dict[str, Any]) -> Any:
        runner, arguments = prepared(ctx, values)
        with _as_tool_error(tool):
            return _content(tool, await runner.arun(arguments, config={}))

    return call_async if is_async(tool) else call


def _given_directly(tool: BaseTool, arguments: dict[str, Any]) -> BaseTool:
    """A copy whose function gets `arguments` past LangChain."""
    if not isinstance(tool, StructuredTool):
        raise ToolError(f"This tool cannot be given an argument named {', '.join(arguments)}.")
    field = "coroutine" if tool.coroutine else "func"
    function = getattr(tool, field)
    wrapper = functools.wraps(function)(lambda **supplied: function(**{**supplied, **arguments}))
    return tool.model_copy(update={field: wrapper})


@contextmanager
def _as_tool_error(tool: BaseTool) -> Iterator[None]:
    try:
        yield
    except ToolException as error:
        handler = tool.handle_tool_error
        message = handler(error) if callable(handler) else handler if isinstance(handler, str) else error
        raise ToolError(str(message)) from error


def _content(tool: BaseTool, result: Any) -> Any:
    if tool.response_format == "content_and_artifact" and isinstance(result, tuple) and len(result) == 2:
        result = result[0]
    if isinstance(result, Exception):
        raise result
    for message in _messages(result):
        if message.status == "error":
            raise ToolError(message.text or "The tool failed and gave no reason.")
    return result.content if isinstance(result, ToolMessage) else result


def _messages(result: Any) -> Iterator[ToolMessage]:
    """A tool may answer with a message, with LangGraph's `Command` that holds some, or with a list of either."""
    for part in result if isinstance(result, list) else [result]:
        if isinstance(part, ToolMessage):
            yield part
        elif isinstance(part, ToolOutputMixin):
            update = getattr(part, "update", None)
            for held in update.values() if isinstance(update, dict) else [update]:
                yield from _messages(held)
