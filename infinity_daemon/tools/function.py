"""`@tool`: a typed function as a tool. Its types are the schema, and its docstring is what the model reads."""

import copy
import inspect
import json
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Annotated, Any, Self, get_type_hints, overload
from weakref import WeakValueDictionary

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image, explain
from infinity_daemon.tools.base import Arguments, StreamEvent, StreamTool, Tool, ToolContext, ToolError
from infinity_daemon.tools.blocking import run_in_thread

Function = Callable[..., Any]
FIELD_PREFIX = "p_"
"""Lets a parameter have a name that pydantic keeps for itself, such as `schema` or `json`."""


async def call_without_blocking(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function. A plain one gets a thread of its own, so that slow ones cannot use up a pool."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await run_in_thread(partial(function, *args, **kwargs))
    if inspect.isawaitable(value):
        return await value
    return value


class _SchemaWithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class FunctionTool(Tool):
    """A tool that calls a function. One that is made of a method is bound to its instance as the method would be."""

    def __init__(self, function: Function, name: str | None = None) -> None:
        self.function = function
        plain_function = _unwrap(function)
        self.name = name or plain_function.__name__
        self.description = inspect.getdoc(plain_function) or ""
        self._is_unbound = _is_method(function)
        self._bound_tools: WeakValueDictionary[int, Self] = WeakValueDictionary()
        """This tool as bound to each instance, by the instance's id. A bound tool keeps its instance alive."""
        self._context_names: list[str] = []
        """The parameters that the system fills in with the `ToolContext`."""

        parameters = list(inspect.signature(plain_function).parameters.values())
        if self._is_unbound:
            del parameters[0]
        hints = get_type_hints(plain_function, include_extras=True)
        fields: dict[str, Any] = {}
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"Tool {self.name}: a model can pass only named arguments, and not {parameter}.")
            hint = hints.get(parameter.name, Any)
            if hint is ToolContext:
                self._context_names.append(parameter.name)
            else:
                aliased = Annotated[hint, Field(alias=parameter.name)]  # type: ignore[valid-type]
                fields[FIELD_PREFIX + parameter.name] = (aliased, _field_for(parameter))
        self._model = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
        self.parameters = self._model.model_json_schema(schema_generator=_SchemaWithoutTitles)
        del self.parameters["title"]

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Return the tool as bound to an instance. That is the same object for as long as anyone holds it."""
        target = owner if isinstance(self.function, classmethod) else instance
        if not self._is_unbound or target is None:
            return self
        bound = self._bound_tools.get(id(target))
        if bound is None:
            bound = copy.copy(self)
            bound.function = self.function.__get__(instance, owner)
            bound._is_unbound = False
            self._bound_tools[id(target)] = bound
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function as if it had no `@tool`."""
        return self.function(*args, **kwargs)

    def _keyword_arguments(self, args: Arguments, context: ToolContext) -> dict[str, Any]:
        if self._is_unbound:
            raise ToolError(f"{self.name} is a method. The program must take it from an instance, not from its class.")
        try:
            validated = self._model.model_validate(args)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments. {explain(error)}") from None
        keywords = {name.removeprefix(FIELD_PREFIX): value for name, value in vars(validated).items()}
        return keywords | dict.fromkeys(self._context_names, context)

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult | str | None:
        value = await call_without_blocking(self.function, **self._keyword_arguments(args, context))
        return _as_result(value)


class GeneratorTool(StreamTool, FunctionTool):
    """A subscription whose events are the values of an async generator."""

    async def stream(
        self, args: Arguments, id: str, context: ToolContext
    ) -> AsyncIterator[StreamEvent | ToolResult | str]:
        async with aclosing(self.function(**self._keyword_arguments(args, context))) as values:
            async for value in values:
                if isinstance(value, StreamEvent):
                    yield value
                else:
                    yield _as_result(value)


def _unwrap(function: Any) -> Any:
    """Return the function inside a class method or a static method."""
    if isinstance(function, classmethod | staticmethod):
        return function.__func__
    return function


def _is_method(function: Any) -> bool:
    """Whether the function's first parameter is for the instance or the class that it will be bound to."""
    if isinstance(function, classmethod):
        return True
    if not inspect.isfunction(function):
        return False  # A method that is bound already, or a static one.
    scope = function.__qualname__.rpartition(".")[0]
    is_in_a_class = bool(scope) and not scope.endswith("<locals>")
    first_parameter = next(iter(inspect.signature(function).parameters), None)
    return is_in_a_class and first_parameter == "self"


def _field_for(parameter: inspect.Parameter) -> Any:
    if isinstance(parameter.default, FieldInfo):
        return parameter.default
    if parameter.default is parameter.empty:
        return Field()
    return Field(parameter.default)


def _as_result(value: Any) -> ToolResult | str:
    if value is None:
        return "Done."
    if isinstance(value, ToolResult | str):
        return value
    if isinstance(value, Image):
        return ToolResult(images=(value,))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    with suppress(TypeError, ValueError):
        return json.dumps(value, default=_as_json_data, ensure_ascii=False, separators=(",", ":"))
    return str(value)  # The tool has run, so its result must not become an error.


def _as_json_data(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return to_jsonable_python(value, fallback=str)


@overload
def tool(function: Function, /) -> FunctionTool: ...
@overload
def tool(
    *,
    name: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    destructive: bool = False,
    passive: bool = False,
    associative: bool = True,
) -> Callable[[Function], FunctionTool]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    destructive: bool = False,
    passive: bool = False,
    associative: bool = True,
) -> FunctionTool | Callable[[Function], FunctionTool]:
    """Make a tool of a plain function, an async function, or an async generator, which is a subscription.

    On a method, take the tool from an instance: `builder.tool(shop.price)`.

    A parameter of type `ToolContext` is filled in by the system. After a crash, only a call that is `read_only` or
    `idempotent` runs again. A `destructive` one waits for approval.
    """

    def make_tool(function: Function) -> FunctionTool:
        if inspect.isgeneratorfunction(_unwrap(function)):
            raise TypeError(f"Tool {function.__name__}: a subscription must be an async generator. Add `async`.")
        made: FunctionTool
        if inspect.isasyncgenfunction(_unwrap(function)):
            made = GeneratorTool(function, name)
            made.associative = associative
        else:
            made = FunctionTool(function, name)
        made.repeatable = read_only or idempotent
        made.destructive = destructive
        made.is_passive = passive
        return made

    if function is None:
        return make_tool
    return make_tool(function)
