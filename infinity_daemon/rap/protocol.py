"""RAP's messages as they are on the wire, for both sides."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image

DISCOVERY_PATH = "/.well-known/rap-toolset"
SECRET_VARIABLE = "RAP_SECRET"
"""A server that we boot finds a secret here, and each of our requests to it carries that as a bearer token."""

Name = Annotated[str, Field(min_length=1, max_length=128)]


class Wire(BaseModel):
    """The base of all messages. Unknown fields are ignored, and a null counts as absent."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}


class CamelWire(Wire):
    """The base of the messages whose fields are spelt in camel case."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Annotations(CamelWire):
    read_only: bool = False
    idempotent: bool = False
    destructive: bool = False
    durable: bool = Field(default=False, exclude_if=lambda is_durable: not is_durable)
    """Our addition to RAP: the server stores this tool's subscriptions, and goes on with them after a restart."""


class ToolDefinition(CamelWire):
    name: Name
    description: str
    input_schema: dict[str, Any]
    annotations: Annotations = Annotations()


class Toolset(CamelWire):
    """What a server answers at DISCOVERY_PATH."""

    name: Name
    description: str = ""
    endpoint: Annotated[str, Field(pattern="^https?://")]
    tools: Annotated[tuple[ToolDefinition, ...], Field(min_length=1)]
    needs_migration: bool = False

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        seen = set()
        for tool in self.tools:
            if tool.name in seen:
                raise ValueError(f"it defines {tool.name} twice")
            seen.add(tool.name)
        return self


class Invocation(Wire):
    """A call, as the runtime hands it over. `group_id` is the calling thread's id."""

    operation: str
    arguments: dict[str, Any] = {}
    id: str
    call_id: str | None = None
    callback_url: str
    group_id: str
    thread_ancestors: tuple[str, ...] = Field((), exclude_if=lambda ids: not ids)
    user_id: str | None = None


class TextContent(CamelWire):
    type: Literal["text"] = "text"
    text: str


class ImageContent(CamelWire):
    type: Literal["image"] = "image"
    data: str
    media_type: str


class ResultCallback(Wire):
    """A call's result. `content` wins over `text`."""

    type: Literal["tool_result"] = "tool_result"
    group_id: str
    id: str
    call_id: str | None = None
    text: str | None = None
    content: tuple[Annotated[TextContent | ImageContent, Field(discriminator="type")], ...] | None = None
    display_as: tuple[Any, ...] = ()
    subscription: bool = False

    @field_validator("content", mode="before")
    @classmethod
    def _unknown_content_is_named(cls, content: Any) -> Any:
        """Put a note in place of content of an unknown type."""
        # Refusing it would not do: a refused result is not sent again, and its call would wait for ever.
        if not isinstance(content, list):
            return content
        items = []
        for item in content:
            if isinstance(item, dict) and item.get("type") not in ("text", "image"):
                items.append(TextContent(text=f"[Content of the type {str(item.get('type'))[:40]} is left out.]"))
            else:
                items.append(item)
        return items

    @model_validator(mode="after")
    def _has_a_result(self) -> Self:
        if self.text is None and self.content is None:
            raise ValueError("a tool_result needs text or content")
        return self

    @classmethod
    def of(cls, invocation: Invocation, result: ToolResult) -> Self:
        """Word a result as the answer to this invocation."""
        images = [ImageContent(data=image.data, media_type=image.media_type) for image in result.images]
        return cls(
            group_id=invocation.group_id,
            id=invocation.id,
            call_id=invocation.call_id,
            text=result.text,
            content=(TextContent(text=result.text), *images) if images else None,
            display_as=result.display,
            subscription=result.subscription,
        )

    def result(self) -> ToolResult:
        """Return the result as a thread takes it."""
        content = self.content or (TextContent(text=self.text or ""),)
        images = [item for item in content if isinstance(item, ImageContent)]
        text = "\n".join(item.text for item in content if isinstance(item, TextContent))
        return ToolResult(
            text=text,
            error=text.startswith("Error: "),
            images=tuple(Image(media_type=image.media_type, data=image.data) for image in images),
            display=self.display_as,
            subscription=self.subscription,
        )


class EventCallback(Wire):
    """An event of a subscription."""

    type: Literal["subscription_event"] = "subscription_event"
    group_id: str
    id: str = Field(alias="tool_call_id")
    text: str
    associative: bool = False
    final: bool = False

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class OAuthCallback(Wire):
    """A link at which the user must sign in before the call can go on."""

    type: Literal["oauth"] = "oauth"
    group_id: str
    id: str
    auth_url: Annotated[str, Field(pattern="^https?://")]


class ChoiceCallback(Wire):
    """A question for the user, whose answer is posted to `response_url`."""

    type: Literal["user_choice"] = "user_choice"
    group_id: str
    id: str
    prompt: str
    choices: Annotated[tuple[str, ...], Field(min_length=1, max_length=1000)]
    default: int = 0
    response_url: Annotated[str, Field(pattern="^https?://")]

    @model_validator(mode="after")
    def _default_is_a_choice(self) -> Self:
        if not 0 <= self.default < len(self.choices):
            raise ValueError("default is not the index of a choice")
        return self


class ViewCallback(Wire):
    """Something for clients to draw. Empty content clears it."""

    type: Literal["view_update"] = "view_update"
    group_id: str
    view_type: str
    content: Any = None


Callback = Annotated[
    ResultCallback | EventCallback | OAuthCallback | ChoiceCallback | ViewCallback, Field(discriminator="type")
]
