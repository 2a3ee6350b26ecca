"""`@tool`: a typed function as a tool. Its types are the schema, and its docstring is what the model reads."""

import asyncio
import contextvars
import inspect
import json
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from typing import Annotated, Any, get_type_hints, overload

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image, explain
from infinity_daemon.tools.base import Arguments, StreamEvent, StreamTool, Tool, ToolContext, ToolError

Function = Callable[..., Any]


async def call_without_blocking(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function. A plain one gets a thread of its own, so that slow ones cannot use up a pool."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    outcome: Future[Any] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(*args, **kwargs))
            except Exception as error:
                outcome.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)
            except SystemExit as error:
                outcome.set_exception(RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    value = await asyncio.wrap_future(outcome)
    return await value if inspect.isawaitable(value) else value


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class FunctionTool(Tool):
    def __init__(self, function: Function, name: str | None = None) -> None:
        self.function = function
        self.name = name or function.__name__
        self.description = inspect.getdoc(function) or ""
        self._context_names: list[str] = []
        hints, fields = get_type_hints(function, include_extras=True), dict[str, Any]()
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"Tool {self.name}: a model can pass only named arguments, and not {parameter}.")
            if hints.get(parameter.name) is ToolContext:
                self._context_names.append(parameter.name)
                continue
            hint, given = hints.get(parameter.name, Any), parameter.default
            if not isinstance(given, FieldInfo):
                given = Field() if given is parameter.empty else Field(given)
            # The prefix lets a parameter have a name that pydantic keeps for itself, such as `schema` or `json`.
            fields[f"p_{parameter.name}"] = (Annotated[hint, Field(alias=parameter.name)], given)
        self._model = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
        self.parameters = self._model.model_json_schema(schema_generator=_Untitled)
        del self.parameters["title"]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The function can still be called as it was."""
        return self.function(*args, **kwargs)

    def _keywords(self, args: Arguments, context: ToolContext) -> dict[str, Any]:
        try:
            given = self._model.model_validate(args)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments. {explain(error)}") from None
        keywords = {name.removeprefix("p_"): value for name, value in vars(given).items()}
        return keywords | dict.fromkeys(self._context_names, context)

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult | str | None:
        return _result(await call_without_blocking(self.function, **self._keywords(args, context)))


class GeneratorTool(StreamTool, FunctionTool):
    async def stream(
        self, args: Arguments, id: str, context: ToolContext
    ) -> AsyncIterator[StreamEvent | ToolResult | str]:
        async with aclosing(self.function(**self._keywords(args, context))) as values:
            async for value in values:
                yield value if isinstance(value, StreamEvent) else _result(value)


def _result(value: Any) -> ToolResult | str:
    if value is None:
        return "Done."
    if isinstance(value, ToolResult | str):
        return value
    if isinstance(value, Image):
        return ToolResult(images=(value,))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    with suppress(TypeError, ValueError):
        return json.dumps(value, default=_jsonable, ensure_ascii=False, separators=(",", ":"))
    return str(value)  # The tool has run, so its result must not become an error.


def _jsonable(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else to_jsonable_python(value, fallback=str)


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

    A parameter of type `ToolContext` is filled in by the system. After a crash, only a call that is `read_only` or
    `idempotent` runs again. A `destructive` one waits for approval.
    """

    def make(function: Function) -> FunctionTool:
        if inspect.isgeneratorfunction(function):
            raise TypeError(f"Tool {function.__name__}: a subscription must be an async generator. Add `async`.")
        made = (GeneratorTool if inspect.isasyncgenfunction(function) else FunctionTool)(function, name)
        made.repeatable, made.destructive, made.is_passive = read_only or idempotent, destructive, passive
        if isinstance(made, GeneratorTool):
            made.associative = associative
        return made

    return make(function) if function else make
