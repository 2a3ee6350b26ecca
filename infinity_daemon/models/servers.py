"""Ask a model server for the window that it really runs with, which is often far below the model's own."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from infinity_daemon.models.base import ModelInfo
from infinity_daemon.models.catalog import sees_images

Fetch = Callable[[str, dict[str, Any] | None, float], Awaitable[Any]]
"""Given an address, a body to post or None, and a deadline in seconds: the JSON there, or None."""

ASK_SECONDS = 5
LOAD_SECONDS = 180


async def ask_server(fetch: Fetch, base_url: str, model_id: str) -> ModelInfo | None:
    """Knows Ollama, llama.cpp, and servers such as vLLM and OpenRouter whose list of models has their windows."""
    root = base_url.removesuffix("/v1")
    running, properties, models = await asyncio.gather(
        *(fetch(f"{root}/{path}", None, ASK_SECONDS) for path in ("api/ps", "props", "v1/models"))
    )
    match properties:
        case {"default_generation_settings": {"n_ctx": int(slot)}} if slot > 0:
            return ModelInfo(slot, _within(properties, "modalities", "vision") is True)
    if isinstance(running, dict) and "models" in running:
        return await _ask_ollama(fetch, root, model_id, running)
    entry = _entry(models, "data", "id", model_id)
    window = entry.get("max_model_len") or entry.get("context_length") or entry.get("context_window")
    inputs = _within(entry, "architecture", "input_modalities")
    images = "image" in inputs if isinstance(inputs, list) else sees_images(model_id)
    return ModelInfo(window, images) if isinstance(window, int) and window > 0 else None


async def _ask_ollama(fetch: Fetch, root: str, model_id: str, running: Any) -> ModelInfo | None:
    shown = await fetch(f"{root}/api/show", {"model": model_id}, ASK_SECONDS)
    if not isinstance(shown, dict):
        return None
    tagged = model_id if ":" in model_id else f"{model_id}:latest"
    if tagged.endswith("cloud"):  # These run elsewhere, with the model's whole window.
        architecture = _within(shown, "model_info", "general.architecture")
        window = _within(shown, "model_info", f"{architecture}.context_length")
    else:
        if not _entry(running, "models", "name", tagged):
            # Ollama chooses the window as it loads the model, which a request without a prompt makes it do.
            await fetch(f"{root}/api/generate", {"model": model_id, "stream": False}, LOAD_SECONDS)
            running = await fetch(f"{root}/api/ps", None, ASK_SECONDS)
        window = _entry(running, "models", "name", tagged).get("context_length")
    return ModelInfo(window, "vision" in (shown.get("capabilities") or ())) if isinstance(window, int) else None


def _within(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _entry(answer: Any, listing: str, field: str, wanted: str) -> dict[str, Any]:
    entries = _within(answer, listing)
    entries = entries if isinstance(entries, list) else []
    return next((entry for entry in entries if str(_within(entry, field)).lower() == wanted.lower()), {})
