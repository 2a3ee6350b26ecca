"""Context windows, image support and prices, from the data that genai-prices ships. Nothing is fetched."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from infinity_daemon.core.values import Usage
from infinity_daemon.models.base import ModelInfo

if TYPE_CHECKING:
    from genai_prices import types

# genai-prices does not say which models take images, nor how much one may write.
_SEES = re.compile(
    r"claude-(?!2|v1|instant|3.5-haiku)|gemini|gemma-?[3-9]|gpt-(4o|4\.|4-turbo|[5-9])|\bo[134](?!-mini)\b|o4-mini"
    r"|grok-[4-9]|llama-?4|pixtral|mistral-(medium|small)|nova-(lite|pro|premier)|vision|\bvl\b"
)
_OUTPUT_LIMITS = [(r"claude-3-[hos]", 4096), (r"claude-3-5", 8192), (r"opus-4(-[012]|@|$)", 32_000), ("claude", 64_000)]
_ONLY_SOLD = re.compile(r"claude|gemini|^gpt-\d|^o\d")
"""Names that mean the same model at any address. An open model runs with whatever window its server was given."""


@dataclass(frozen=True, slots=True)
class Listing:
    info: ModelInfo | None = None
    hosted: bool = False
    """The address is that of a provider in the catalog."""
    prices: "tuple[types.Provider, types.ModelInfo] | None" = None

    def priced(self, usage: Usage) -> Usage:
        if self.prices is None:
            return usage
        from genai_prices import types

        provider, model = self.prices
        with suppress(ValueError):  # Counts that contradict each other have no price.
            total = model.calc_price(types.Usage(**usage.model_dump(exclude={"cost"})), provider).total_price
            return usage.model_copy(update={"cost": float(total)})
        return usage


_found: dict[tuple[str, str, str], Listing] = {}


async def find(name: str, where: str, model_id: str) -> Listing:
    """Look a model up by its provider's address or vendor (`where`), then that provider's name, then its own."""
    key = name, where, model_id
    if key not in _found:
        if len(_found) >= 1000:
            _found.clear()
        _found[key] = await asyncio.to_thread(_look_up, *key)
    return _found[key]


def sees_images(model_id: str) -> bool:
    return bool(_SEES.search(model_id.lower()))


def output_limit(model_id: str, context_window: int) -> int:
    """A `max_tokens` that the model accepts, and that fits beside a history that is about to be compacted."""
    limit = next((limit for pattern, limit in _OUTPUT_LIMITS if re.search(pattern, model_id)), 8192)
    return min(limit, context_window // 4)


def _look_up(name: str, where: str, model_id: str) -> Listing:
    from genai_prices.data_snapshot import get_snapshot

    def listed(
        model: str, provider: str | None, url: str | None = None
    ) -> "tuple[types.Provider, types.ModelInfo] | None":
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model, None, provider, url)
        return None

    hosted = listed(model_id, None, where) if "://" in where else listed(model_id, where)
    found = hosted or listed(model_id, name) or (listed(model_id, None) if _ONLY_SOLD.search(model_id) else None)
    if found is None:
        return Listing()
    provider, model = found
    window = model.context_window
    if not window and (resold := listed(f"{provider.id}/{model_id}", "openrouter")):
        window = resold[1].context_window
    return Listing(ModelInfo(window, sees_images(model_id)) if window else None, hosted is not None, found)
