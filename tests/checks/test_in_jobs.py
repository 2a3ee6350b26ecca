"""Real checks in real jobs: approval, protected scripts, secrets, and a feed's items through failed runs."""

import re
import tomllib
from pathlib import Path

from infinity_daemon import ProviderError
from infinity_daemon.features.jobs.checks.observing import Observer
from infinity_daemon.features.jobs.definition import CheckTable
from tests.checks.conftest import rss
from tests.features.test_jobs import JobWorld
from tests.model_server import Call
from tests.world import until


async def test_a_proposed_check_is_approved_once_gets_no_key_and_has_its_script_protected(world, model, clock):
    world.configure(bundled=True)
    script = world.project / "price.sh"
    script.write_text('touch ran; echo "$(cat price.txt) key=$TEST_MODEL_KEY."')
    (world.project / "price.txt").write_text("12 euros")
    model.queue(Call("schedule", every="5m", task="Tell me.", check={"command": "sh price.sh price.txt"}))
    session = await world.session("Watch the price.")
    await session.becomes("needs_input")
    assert not (world.project / "ran").exists()
    assert "sh price.sh price.txt" in (await session.answer(0))["text"]
    await until((world.project / "ran").exists)
    await clock.advance()

    await world.restart()
    model.queue(Call("read_file", path="price.txt"), Call("write_file", path="price.txt", content="9 euros"))
    await session.say("Lower the price.")
    await until(lambda: "9" in (world.project / "price.txt").read_text())
    await session.becomes("waiting")
    await clock.advance(minutes=5)
    assert "+9 euros key=." in (await model.sees("-12 euros")).last

    model.queue(Call("write_file", path="price.sh", content="echo other"))
    await session.say("Change the script.")
    [prompt] = (await session.becomes("needs_input"))["prompts"]
    assert "price.sh can make programs run" in prompt["text"]


async def test_an_item_whose_run_has_failed_is_told_again_though_it_has_dropped_off(tmp_path, site):
    world = JobWorld(tmp_path)
    world.source = Observer()
    await world.boot()
    site.serve(rss("pear"))
    await world.put(every="5m", check={"url": site.url})
    world.trouble = ProviderError("Bad request.")
    site.serve(rss("quince"))
    await world.clock.advance(minutes=5)
    world.trouble = None
    site.serve(rss("medlar"))
    await world.clock.advance(minutes=15)
    await world.close()
    _, second = world.requests
    assert re.findall("^(?:pear|quince|medlar)$", second.messages[-1].text, re.M) == ["medlar", "quince"]


def test_the_checks_in_the_manual_are_valid():
    page = (Path(__file__).parents[2] / "docs/checks.md").read_text()
    lines = re.findall("^check = .*", page, re.M)
    assert [CheckTable(**tomllib.loads(line)["check"]) for line in lines]
