"""Whose key goes where."""

import pytest

from infinity_daemon.errors import BadInput
from infinity_daemon.models.anthropic import BedrockProvider
from infinity_daemon.models.base import ProviderError
from infinity_daemon.models.factory import make_provider
from infinity_daemon.models.known import KNOWN, SECRET_VARIABLES
from tests.model_server import KEY, Fail


@pytest.fixture
def known(api):
    return next(known for known in KNOWN.values() if known.api == {"openai": "openai-responses"}.get(api, api))


@pytest.mark.parametrize("header", ["Authorization", "authorization"])
@pytest.mark.parametrize("key", [None, KEY])
async def test_the_vendors_credentials_never_go_to_another_address(server, talk_to, api, key, header, monkeypatch):
    for name in SECRET_VARIABLES:
        if not name.startswith("AWS_") or name == "AWS_BEARER_TOKEN_BEDROCK":
            ambient = f"X-Team: ambient\n{header}: Bearer ambient"
            monkeypatch.setenv(name, ambient if name.endswith("HEADERS") else "ambient")
    monkeypatch.setenv("OPENAI_ORG_ID", "ambient")
    await talk_to(server.provider(api, api_key=key, headers={"X-Mine": "yes"})).ask()
    headers = server.requests[0].headers
    assert not any("ambient" in value or "withheld" in value for value in headers.values())
    assert headers["X-Mine"] == "yes"
    if key or api != "bedrock":
        assert headers.get("Authorization") == (key and f"Bearer {key}")


async def test_with_no_address_and_no_key_the_usual_variables_give_both(server, talk_to, api, known, monkeypatch):
    monkeypatch.setenv(known.base_url_env, server.base_url(api))
    monkeypatch.setenv(known.key_envs[0], "from-the-environment")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    talk = talk_to(make_provider(api, name="test"))
    server.queue(Fail(401, "bad key from-the-environment"))
    with pytest.raises(ProviderError, match=r"bad key \[key\]"):
        await talk.ask()
    await talk.model.provider.aclose()
    assert server.requests[0].headers["Authorization"] == "Bearer from-the-environment"


async def test_what_is_missing_is_named(server, talk_to, api, known, monkeypatch):
    monkeypatch.setenv(known.base_url_env, server.base_url(api))
    with pytest.raises(ProviderError, match="AWS_REGION" if api == "bedrock" else known.key_envs[0]):
        await talk_to(make_provider(api, name="test")).ask()


async def test_bedrock_signs_when_it_has_no_key(server, talk_to):
    talk = talk_to(BedrockProvider(server.url, region="eu-west-1"), "arn:aws:bedrock:eu-west-1:1:profile/x")
    await talk.ask()
    await talk.model.provider.aclose()
    assert server.requests[0].model == talk.model.model_id
    assert "/eu-west-1/bedrock/aws4_request" in server.requests[0].headers["Authorization"]


@pytest.mark.parametrize(
    "settings", [{"base_url": "127.0.0.1:8080"}, {"base_url": "http://127.0.0.1:port"}, {"api_key": "sec\nret"}]
)
def test_a_wrong_setting_is_refused_at_once(api, settings):
    with pytest.raises(BadInput, match="of test"):
        make_provider(api, name="test", **{"base_url": "http://127.0.0.1:1", "api_key": KEY, **settings})


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.1:11434", "http://127.0.0.1:11434/", KNOWN["ollama"].base_url])
def test_ollama_host_is_read_as_ollama_reads_it(host):
    assert make_provider("openai", name="ollama", base_url=host).base_url == "http://127.0.0.1:11434/v1"
