"""What the system needs from a language model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from infinity_daemon.core.context import estimate
from infinity_daemon.core.messages import ModelMessage
from infinity_daemon.core.values import Usage, clean
from infinity_daemon.errors import BadInput, InfinityError


class ProviderError(InfinityError):
    """The provider refused, and would refuse again. The thread fails with this message."""

    code = "provider_error"


class AccessRefused(ProviderError):
    """The key, the address or the model's name is wrong, so every request would be refused."""


class RequestRejected(ProviderError):
    """The provider rejected this request, perhaps for something in its history."""


class ProviderUnavailable(ProviderError):
    """The provider cannot be reached, is overloaded or has no quota left. The thread waits and tries again."""

    def __init__(self, message: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class BrokenReply(ProviderUnavailable):
    """A reply began, then stalled, failed or was cut off. Each try costs tokens, so only a few are made."""


class ContextOverflow(ProviderError):
    """The request is too long. The thread compacts its history and tries again."""


class BudgetSpent(InfinityError):
    """No more may be spent. A `ModelSource` raises this to pause the thread until a message comes, or `until`."""

    def __init__(self, message: str, until: float | None = None) -> None:
        super().__init__(message)
        self.until = until


@dataclass(frozen=True, slots=True, eq=False)
class ToolSpec:
    """A tool as a model is offered it. The same object comes back in later requests."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema with `"type": "object"` and `properties` at its root, and no `anyOf`, `oneOf` or `allOf` there."""


@dataclass(frozen=True, slots=True)
class Reuse:
    """What is known of the next wake whose request will begin as this one does. It decides what a provider caches."""

    key: str | None = None
    """A name for the threads whose requests begin alike, such as a job's runs. None for a thread on its own."""
    after_seconds: float | None = None
    messages: int | None = None
    """How many of the messages it will begin with. None for all."""
    is_only_round: bool = False
    """True if no other request of the thread is expected before then."""


UNKNOWN_REUSE = Reuse()


@dataclass(frozen=True, slots=True)
class ModelRequest:
    thread_id: str
    model: "ResolvedModel"
    system: str
    messages: Sequence[ModelMessage]
    tools: tuple[ToolSpec, ...] = ()
    prefix: str = ""
    """A name for the history's start, which stays the same while each request of a thread merely extends the last."""
    with_reasoning: bool = True
    """False if no earlier reasoning may be sent back."""
    is_summary: bool = False
    """True if the model is asked to summarise the history, and not to reply."""
    reuse: Reuse = UNKNOWN_REUSE

    def reasoning(self, message: ModelMessage, *, same_prefix: bool = False) -> Any:
        """Return the `Reply.reasoning` that came with a message, if it may go back to this model, or else None.

        `same_prefix` is for providers that sign reasoning for the history before it.
        """
        reasoning = message.reasoning
        if reasoning is None or not self.with_reasoning or reasoning.model != self.model.name:
            return None
        if same_prefix and reasoning.prefix != self.prefix:
            return None
        return reasoning.data


@dataclass(frozen=True, slots=True)
class RequestedCall:
    name: str
    arguments: str
    """The JSON as the model wrote it. Blank means none. What does not parse is never run, and gets an error result."""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    calls: Sequence[RequestedCall] = ()
    thinking: str = ""
    """Reasoning that a person may read."""
    reasoning: Any = None
    """JSON data that the provider wants back with this message."""
    usage: Usage | None = None
    """What the request has used. If the provider reports nothing, the system estimates it."""
    is_whole: bool = True
    """False when the output limit, a content filter or a refusal ended the reply."""
    was_filtered: bool = False
    """True when a content filter or a refusal stopped the reply."""
    hour_cache_tokens: int | None = None
    """How many of the usage's `cache_write_tokens` are cached for an hour, which costs more, if the provider says."""


@dataclass(frozen=True, slots=True)
class Delta:
    """A piece of a reply that is being written. It is never stored."""

    text: str
    thinking: bool = False


@dataclass(frozen=True, slots=True)
class ModelInfo:
    context_window: int
    images: bool


class ModelProvider(Protocol):
    @property
    def name(self) -> str:
        """A short name that never changes, such as "anthropic"."""

    async def describe(self, model_id: str) -> ModelInfo | None:
        """Return what the catalog or the server knows about a model."""

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        """Make one attempt. Returns a whole reply or raises a `ProviderError`."""

    async def aclose(self) -> None:
        """Close connections. The provider may be used again afterwards."""


class ProviderWrapper:
    """A provider that passes everything on to another. A subclass adds `complete`."""

    provider: ModelProvider

    @property
    def name(self) -> str:
        return self.provider.name

    async def describe(self, model_id: str) -> ModelInfo | None:
        return await self.provider.describe(model_id)

    async def aclose(self) -> None:
        await self.provider.aclose()


@dataclass(frozen=True, slots=True)
class ResolvedModel:
    provider: ModelProvider
    model_id: str
    context_window: int
    images: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """The fields that are added to the body of each request."""
    tools: frozenset[str] | None = None
    """The names of the only tools that this model is offered, or None for all."""
    fallback: "ResolvedModel | None" = None
    """The model to try at once when this one is unavailable."""

    @property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model_id}"


class ModelSource(Protocol):
    async def resolve(self, thread_id: str) -> ResolvedModel:
        """Return the model for a thread's next round."""


class StaticModel:
    """A `ModelSource` that gives the same model for every round of every thread."""

    def __init__(self, model: ResolvedModel) -> None:
        self.model = model

    @classmethod
    async def create(
        cls,
        provider: ModelProvider,
        model_id: str,
        *,
        context_window: int | None = None,
        images: bool | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Look the model up in the provider's catalog. `context_window` and `images` override what it says."""
        if context_window is None or images is None:
            known = await provider.describe(model_id)
            if known:
                context_window = context_window or known.context_window
                images = known.images if images is None else images
        if not context_window:
            raise BadInput(
                f"The catalog has no model {provider.name}/{model_id}. Check the name, or give its context_window."
            )
        return cls(ResolvedModel(provider, model_id, context_window, bool(images), options or {}))

    async def resolve(self, thread_id: str) -> ResolvedModel:
        return self.model


def usage_of(reply: Reply, input_tokens: int) -> Usage:
    """Return what a reply has used. If the provider reports nothing, estimate it, with these `input_tokens`."""
    if reply.usage is not None:
        return reply.usage
    written = reply.text + reply.thinking + "".join(call.arguments for call in reply.calls)
    return Usage(input_tokens=input_tokens, output_tokens=estimate(clean(written)))
