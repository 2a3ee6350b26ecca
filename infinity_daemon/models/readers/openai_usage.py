"""Usage as OpenAI's two APIs report it. They count alike, under different names."""

from infinity_daemon.core.values import Usage, clean
from infinity_daemon.models.json_text import JsonObject
from infinity_daemon.models.readers.base import token_count


def read_usage(usage: JsonObject, input_field: str, output_field: str) -> Usage | None:
    """Return the usage, or None if it counts no input and so cannot be true."""
    input_tokens = token_count(usage, input_field)
    if not input_tokens:
        return None
    details = usage.get(f"{input_field}_details")
    # DeepSeek has a name of its own for cached tokens.
    cache_read_tokens = token_count(details, "cached_tokens") or token_count(usage, "prompt_cache_hit_tokens")
    # Gemini counts its thinking in the total alone.
    output_tokens = max(token_count(usage, output_field), token_count(usage, "total_tokens") - input_tokens)
    return Usage(
        input_tokens=input_tokens,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=token_count(details, "cache_write_tokens"),
        output_tokens=output_tokens,
        cost=_reported_cost(usage),
    )


def _reported_cost(usage: JsonObject) -> float | None:
    """Return what OpenRouter says that the request cost."""
    if usage.get("is_byok"):  # The user's own account with the vendor is billed, and this is only the fee.
        return None
    cost = clean(usage.get("cost"))
    if isinstance(cost, int | float) and cost >= 0:
        return cost
    return None
