"""`infinity key`, and keys that change in environment.toml."""

from pathlib import Path

from tests.model_server import Fail


async def test_a_new_key_is_used_at_once_and_what_lacked_it_goes_on(infinity, model):
    model.queue(Fail(401, "bad key"))
    assert (await infinity("run", "go")).code != 0
    done = await infinity.ok("key", "test", input=b"second-dummy-key\r\n")
    assert "Trying again: 1 thread" in done.err
    assert "second-dummy-key" not in done.out + done.err
    await infinity.becomes("idle")
    assert model.requests[-1].headers["Authorization"] == "Bearer second-dummy-key"

    for provider, text, words in [("nobody", b"x", "No provider nobody"), ("test", b"two words", "not a key")]:
        refused = await infinity("key", provider, input=text)
        assert (refused.code, words in refused.err) == (1, True)
    assert "second-dummy-key" in Path(infinity.paths.environment).read_text()
