"""RAP's messages as they are on the wire, for both sides."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image

DISCOVERY_PATH = "/.well-known/rap-toolset"
MAX_BODY_BYTES = 32 * 2**20
SECRET_VARIABLE = "RAP_SECRET"
"""A server that we boot finds a secret here, and each of our requests to it carries that as a bearer token."""

Name = Annotated[str, Field(min_length=1, max_length=128)]


class Wire(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class CamelWire(Wire):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Annotations(CamelWire):
    read_only: bool = False
    idempotent: bool = False
    destructive: bool = False


class ToolDefinition(CamelWire):
    name: Name
    description: str
    input_schema: dict[str, Any]
    annotations: Annotations = Annotations()


class Toolset(CamelWire):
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
        """A refused result is not sent again, and its call would wait for ever."""

        def known(item: Any) -> Any:
            if isinstance(item, dict) and item.get("type") not in ("text", "image"):
                return TextContent(text=f"[Content of the type {str(item.get('type'))[:40]} is left out.]")
            return item

        return list(map(known, content)) if isinstance(content, list) else content

    @model_validator(mode="after")
    def _has_a_result(self) -> Self:
        if self.text is None and self.content is None:
            raise ValueError("a tool_result needs text or content")
        return self

    @classmethod
    def of(cls, invocation: Invocation, result: ToolResult) -> Self:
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
        content = self.content or (TextContent(text=self.text or ""),)
        text = "\n".join(item.text for item in content if isinstance(item, TextContent))
        return ToolResult(
            text=text,
            error=text.startswith("Error: "),
            images=tuple(Image(media_type=i.media_type, data=i.data) for i in content if isinstance(i, ImageContent)),
            display=self.display_as,
            subscription=self.subscription,
        )


class EventCallback(Wire):
    type: Literal["subscription_event"] = "subscription_event"
    group_id: str
    id: str = Field(alias="tool_call_id")
    text: str
    associative: bool = False
    final: bool = False

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class OAuthCallback(Wire):
    type: Literal["oauth"] = "oauth"
    group_id: str
    id: str
    auth_url: Annotated[str, Field(pattern="^https?://")]


class ChoiceCallback(Wire):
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
    type: Literal["view_update"] = "view_update"
    group_id: str
    view_type: str
    content: Any = None


Callback = Annotated[
    ResultCallback | EventCallback | OAuthCallback | ChoiceCallback | ViewCallback, Field(discriminator="type")
]
