"""What is known about models without asking a server: windows and prices (`find`), images, and output limits.

Windows and prices come from the data that genai-prices ships. Nothing is fetched.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from infinity_daemon.core.values import Usage
from infinity_daemon.models.base import ModelInfo
from infinity_daemon.models.shortage import load_in_thread

MAX_CACHED_LISTINGS = 1000

# genai-prices does not say which models take images, nor how much one may write.
_TAKES_IMAGES = re.compile(
    r"claude-(?!2|v1|instant|3.5-haiku)|gemini|gemma-?[3-9]|gpt-(4o|4\.|4-turbo|[5-9])|\bo[134](?!-mini)\b|o4-mini"
    r"|grok-[4-9]|llama-?4|pixtral|mistral-(medium|small)|nova-(lite|pro|premier)|vision|\bvl\b"
)
_TAKES_GIF_AND_WEBP = re.compile(r"(^|[/.])(claude-|gpt-\d|o\d)")
_OUTPUT_LIMITS = [
    (r"claude-3-[hos]", 4096),
    (r"claude-3-5", 8192),
    (r"opus-4(-[012]|@|$)", 32_000),
    (r"claude", 64_000),
]
_DEFAULT_OUTPUT_LIMIT = 8192

_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(?P<major>\d+)(?:[-.](?P<minor>\d\d?)(?!\d))?")
"""Finds 4 and 6 in claude-opus-4-6-v1, 3 and 7 in claude-3-7-sonnet, and only 4 in claude-opus-4-20250514."""
_GPT_VERSION = re.compile(r"^gpt-(?P<major>\d+)(?:\.(?P<minor>\d+))?")
_CLOSED_MODEL = re.compile(r"claude|gemini|^gpt-\d|^o\d")
"""Names that mean the same model at any address. An open model runs with whatever window its server was given."""


@dataclass(frozen=True, slots=True)
class Listing:
    """What the catalog says about one model of one provider."""

    info: ModelInfo | None = None
    is_hosted: bool = False
    """True if the address is that of a provider in the catalog, so that there is no need to ask its server."""
    cost_of: Callable[[Usage, int], float | None] | None = None

    def with_cost(self, usage: Usage, hour_cache_tokens: int = 0) -> Usage:
        """Return the usage with its cost at the list price, if the model has one."""
        if self.cost_of is None:
            return usage
        return usage.model_copy(update={"cost": self.cost_of(usage, hour_cache_tokens)})


_listings: dict[tuple[str, str, str], Listing] = {}


async def find(provider_name: str, address_or_vendor: str, model_id: str) -> Listing:
    """Look a model up by its provider's address or vendor, then by that provider's name, then by its own."""
    key = (provider_name, address_or_vendor, model_id)
    listing = _listings.get(key)
    if listing is None:
        listing = await load_in_thread("Reading the catalog of models", partial(_look_up, *key))
        if len(_listings) >= MAX_CACHED_LISTINGS:
            _listings.clear()
        _listings[key] = listing
    return listing


def claude_version(model_id: str) -> tuple[int, int]:
    """Return the version of Claude that a name tells of, or (0, 0) if it tells of none, as an ARN does not."""
    return _version(_CLAUDE_VERSION.search(model_id))


def gpt_version(model_id: str) -> tuple[int, int]:
    """Return the version of GPT that a name tells of, or (0, 0)."""
    return _version(_GPT_VERSION.search(model_id))


def _version(found: re.Match[str] | None) -> tuple[int, int]:
    if found is None:
        return (0, 0)
    return (int(found["major"]), int(found["minor"] or 0))


def takes_images(model_id: str) -> bool:
    """Return whether the models of this family take images."""
    return bool(_TAKES_IMAGES.search(model_id.lower()))


def image_types(model_id: str) -> tuple[str, ...]:
    """Return the media types of the images that a model is sure to accept, if it takes any."""
    model_id = model_id.lower()
    if _TAKES_GIF_AND_WEBP.search(model_id):
        return ("image/png", "image/jpeg", "image/webp", "image/gif")
    if "gemini" in model_id:
        return ("image/png", "image/jpeg", "image/webp")
    # Ollama refuses GIF, and its older versions refuse WebP. Every server takes these two.
    return ("image/png", "image/jpeg")


def output_limit(model_id: str, context_window: int) -> int:
    """Return a `max_tokens` that the model accepts, and that fits beside a history that is about to be compacted."""
    room = context_window // 4
    for pattern, limit in _OUTPUT_LIMITS:
        if re.search(pattern, model_id):
            return min(limit, room)
    return min(_DEFAULT_OUTPUT_LIMIT, room)


def _look_up(provider_name: str, address_or_vendor: str, model_id: str) -> Listing:
    if "://" in address_or_vendor:
        entry = _entry(model_id, address=address_or_vendor)
    else:
        entry = _entry(model_id, vendor=address_or_vendor)
    is_hosted = entry is not None
    if entry is None:
        entry = _entry(model_id, vendor=provider_name)
    if entry is None and _CLOSED_MODEL.search(model_id):
        entry = _entry(model_id)
    if entry is None:
        return Listing()

    vendor, model = entry
    window = model.context_window or _window_on_openrouter(f"{vendor.id}/{model_id}")
    info = None
    if window:
        info = ModelInfo(window, takes_images(model_id))
    return Listing(info, is_hosted, partial(_list_price, vendor, model))


def _entry(model_id: str, *, vendor: str | None = None, address: str | None = None) -> tuple[Any, Any] | None:
    """Return genai-prices' records of a provider and its model, or None."""
    from genai_prices.data_snapshot import get_snapshot  # It is slow to import, so `find` does that in a thread.

    snapshot = get_snapshot()
    try:
        return snapshot.find_provider_model(model_id, None, vendor, address)
    except LookupError:
        return None


def _window_on_openrouter(model_id: str) -> int | None:
    """Return the window that OpenRouter lists. Some vendors' own entries have none."""
    entry = _entry(model_id, vendor="openrouter")
    if entry is None:
        return None
    _, model = entry
    window: int | None = model.context_window
    return window


def _list_price(vendor: Any, model: Any, usage: Usage, hour_cache_tokens: int) -> float | None:
    from genai_prices import types

    try:
        counts = types.Usage(**usage.model_dump(exclude={"cost"}), cache_write_1h_tokens=hour_cache_tokens)
        return float(model.calc_price(counts, vendor).total_price)
    except ValueError:  # Counts that contradict each other have no price.
        return None
