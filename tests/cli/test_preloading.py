"""A daemon that is about to be asked loads its model's SDK beforehand, and no other does."""

from pathlib import Path

from tests.cli.conftest import until
from tests.daemon.conftest import clock, world

__all__ = ["clock", "world"]


def log_of(infinity):
    return Path(infinity.paths.log).read_text()


async def test_the_sdk_is_loaded_while_the_user_types_and_nothing_is_sent(infinity, model):
    chat = await infinity.chat()
    await until(lambda: "The SDK for test/one is loaded" in log_of(infinity), lambda: log_of(infinity))
    assert model.requests == []
    chat.type("hello\r")
    await chat.shows("\nok\n")


async def test_a_missing_key_is_left_for_the_first_request_to_tell(infinity):
    del infinity.env["TEST_MODEL_KEY"]
    assert "started without TEST_MODEL_KEY" in (await infinity("run", "hello")).err
    await infinity.ok("shutdown")
    assert "ERROR" not in log_of(infinity)
    assert "The SDK" not in log_of(infinity)


async def test_the_server_of_a_model_is_not_booted_for_it(world, model):
    booted = world.project / "booted"
    Path(world.paths.settings).write_text(f"""
        default_model = "local/one"
        [providers.local]
        api = "openai"
        base_url = "{model.base_url("openai")}"
        command = ["touch", "{booted}"]
    """)
    await world.start()
    assert world.daemon.services.models.default() == "local/one"
    await world.daemon.services.models.preload()
    assert not booted.exists()
