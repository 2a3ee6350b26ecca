"""Asks a model server for the window that it really runs with, which is often far below the model's own."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from infinity_daemon.models.base import ModelInfo
from infinity_daemon.models.catalog import takes_images
from infinity_daemon.models.json_text import JsonObject

Fetch = Callable[[str, JsonObject | None, float], Awaitable[Any]]
"""Takes an address, a body to post or None, and a deadline in seconds. Returns the JSON of the answer, or None."""

ASK_SECONDS = 5


async def ask_server(fetch: Fetch, base_url: str, model_id: str, load_seconds: float) -> ModelInfo | None:
    """Return what a server says about a model, or None. Ollama may take `load_seconds` to load the model first.

    It knows llama.cpp, Ollama, and servers such as vLLM and OpenRouter whose list of models has their windows.
    """
    root = base_url.removesuffix("/v1")
    # Nothing tells which server this is, so it is asked in each one's way at once.
    llama_cpp_properties, ollama_running, model_list = await asyncio.gather(
        fetch(f"{root}/props", None, ASK_SECONDS),
        fetch(f"{root}/api/ps", None, ASK_SECONDS),
        fetch(f"{root}/v1/models", None, ASK_SECONDS),
    )
    llama_cpp_window = _nested(llama_cpp_properties, "default_generation_settings", "n_ctx")
    if _is_window(llama_cpp_window):
        return ModelInfo(llama_cpp_window, images=_nested(llama_cpp_properties, "modalities", "vision") is True)
    if isinstance(ollama_running, dict) and "models" in ollama_running:
        return await _ask_ollama(fetch, root, model_id, ollama_running, load_seconds)
    return _read_model_list(model_list, model_id)


def _read_model_list(model_list: Any, model_id: str) -> ModelInfo | None:
    entry = _find_entry(_nested(model_list, "data"), "id", model_id)
    window: Any = entry.get("max_model_len") or entry.get("context_length") or entry.get("context_window")
    if not _is_window(window):
        return None
    modalities = _nested(entry, "architecture", "input_modalities")
    if isinstance(modalities, list):
        return ModelInfo(window, images="image" in modalities)
    return ModelInfo(window, images=takes_images(model_id))


async def _ask_ollama(fetch: Fetch, root: str, model_id: str, running: Any, load_seconds: float) -> ModelInfo | None:
    details = await fetch(f"{root}/api/show", {"model": model_id}, ASK_SECONDS)
    if not isinstance(details, dict):
        return None
    tagged_name = model_id
    if ":" not in tagged_name:
        tagged_name += ":latest"

    if tagged_name.endswith("cloud"):  # These run elsewhere, with the model's whole window.
        architecture = _nested(details, "model_info", "general.architecture")
        window = _nested(details, "model_info", f"{architecture}.context_length")
    else:
        if not _find_entry(running["models"], "name", tagged_name):
            # Ollama chooses the window as it loads the model, which a request without a prompt makes it do.
            await fetch(f"{root}/api/generate", {"model": model_id, "stream": False}, load_seconds)
            running = await fetch(f"{root}/api/ps", None, ASK_SECONDS)
        window = _find_entry(_nested(running, "models"), "name", tagged_name).get("context_length")

    if not _is_window(window):
        return None
    return ModelInfo(window, images="vision" in (details.get("capabilities") or ()))


def _is_window(value: Any) -> bool:
    return isinstance(value, int) and value > 0


def _nested(value: Any, *keys: str) -> Any:
    """Return `value[key][key]...`, or None if the JSON has another shape."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _find_entry(entries: Any, field: str, wanted: str) -> JsonObject:
    """Return the entry of a list whose field has this value, in any case, or an empty one."""
    if isinstance(entries, list):
        for entry in entries:
            if isinstance(entry, dict) and str(entry.get(field)).lower() == wanted.lower():
                return entry
    return {}
