"""Windows, images, prices and output limits."""

import pytest

from infinity_daemon.core.values import Usage
from infinity_daemon.models import catalog
from infinity_daemon.models.base import ModelInfo
from infinity_daemon.models.known import KNOWN


@pytest.mark.parametrize("name", [name for name, known in KNOWN.items() if known.default_model])
async def test_each_default_model_is_in_the_catalog(name):
    listing = await catalog.find(name, KNOWN[name].base_url or name, KNOWN[name].default_model)
    assert listing.is_hosted
    assert listing.info.images
    assert listing.info.context_window >= 200_000
    assert listing.with_cost(Usage(input_tokens=1000)).cost > 0


async def test_a_reply_is_priced_and_the_cache_is_cheaper(talk_to):
    assert (await talk_to("anthropic", "claude-haiku-4-5").ask()).usage.cost > 0
    listing = await catalog.find("anthropic", "anthropic", "claude-haiku-4-5")
    assert listing.with_cost(Usage(input_tokens=1000, output_tokens=1000)).cost == pytest.approx(0.006)
    assert listing.with_cost(Usage(input_tokens=1000, cache_read_tokens=1000)).cost == pytest.approx(0.0001)
    assert listing.with_cost(Usage(input_tokens=1, cache_read_tokens=1000)).cost is None


async def test_an_open_model_on_your_own_server_has_no_listed_window_or_price(server, talk_to):
    assert await server.provider("openai").describe("deepseek-r1") is None
    assert (await talk_to("openai", "deepseek-r1").ask()).usage.cost is None


async def test_a_gateway_serves_the_model_that_it_names(server, api):
    model_id = "global.anthropic.claude-haiku-4-5-20251001-v1:0" if api == "bedrock" else "claude-haiku-4-5"
    assert await server.provider(api).describe(model_id) == ModelInfo(200_000, images=True)


@pytest.mark.parametrize("api", ["openai", "openai-responses", "anthropic"])
async def test_llama_cpp_tells_its_window(server, api):
    server.pages["/props"] = {"default_generation_settings": {"n_ctx": 8192}, "modalities": {"vision": True}}
    assert await server.provider(api).describe("small") == ModelInfo(8192, images=True)


async def test_vllm_tells_its_window(server):
    server.pages["/v1/models"] = {"data": [{"id": "other", "max_model_len": 1}, {"id": "small", "max_model_len": 4000}]}
    assert await server.provider("openai").describe("small") == ModelInfo(4000, images=False)


async def test_ollama_tells_the_window_that_it_loads_a_model_with(server):
    running = []
    server.pages = {
        "/api/ps": {"models": running},
        "/api/show": {"capabilities": ["vision"], "model_info": {"llama.context_length": 131072}},
        "/api/generate": lambda: running.append({"name": "small:latest", "context_length": 4096}),
    }
    assert await server.provider("openai").describe("small") == ModelInfo(4096, images=True)


@pytest.mark.parametrize(
    ("model_id", "window", "limit"),
    [
        ("claude-sonnet-5-6", 1_000_000, 64_000),
        ("claude-haiku-4-5", 200_000, 50_000),
        ("us.anthropic.claude-opus-4-1-20250805-v1:0", 200_000, 32_000),
        ("claude-3-5-haiku-latest", 200_000, 8192),
        ("small", 8192, 2048),
    ],
)
def test_the_output_limit_suits_the_model_and_its_window(model_id, window, limit):
    assert catalog.output_limit(model_id, window) == limit


async def test_the_output_limit_is_above_a_thinking_budget(server, talk_to):
    await talk_to("anthropic", options={"thinking": {"type": "enabled", "budget_tokens": 30_000}}).ask()
    assert server.requests[0].body["max_tokens"] > 30_000
