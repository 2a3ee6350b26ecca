"""Against the servers that scripts/test-servers installs."""

import json
import subprocess
from pathlib import Path

import pytest

from infinity_daemon.mcp.host import McpServer

INSTALLED = Path(__file__).parents[2] / ".cache/servers"


def installed(name, *arguments, **options):
    program = INSTALLED / ("node/node_modules/.bin" if name == "everything" else "python/bin") / f"mcp-server-{name}"
    if not program.exists():
        pytest.skip("Run scripts/test-servers first.")
    return McpServer.command(name, [str(program), *arguments], **options)


async def test_the_time_server_converts_without_asking(start):
    agent = await start(installed("time"), allow=[])
    result = await agent.call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert "T21:00:00+09:00" in json.loads(result.text)["target"]["datetime"]
    assert (await agent.call("get_current_time", timezone="Nowhere/Land")).error


async def test_the_git_server_reads_freely_and_asks_before_a_reset(start, tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / "recipe.txt").write_text("quince")
    agent = await start(installed("git", cwd=str(tmp_path)), allow=[])
    assert "recipe.txt" in (await agent.call("git_status", repo_path=str(tmp_path))).text
    await agent.begin(("git_reset", {"repo_path": str(tmp_path)}))
    assert (await agent.prompt()).kind == "approval"


@pytest.fixture
async def everything(start, tmp_path):
    return await start(installed("everything", "stdio", cwd=str(tmp_path)))


async def test_images_structured_results_links_the_root_resources_and_their_changes_arrive(everything, tmp_path):
    assert [image.media_type for image in (await everything.call("get-tiny-image")).images] == ["image/png"]
    assert "temperature" in json.loads((await everything.call("get-structured-content", location="Chicago")).text)
    assert "[Link to a resource: demo://" in (await everything.call("get-resource-links", count=1)).text
    assert "Resource 1: This is a plaintext" in (await everything.call("get-resource-reference")).text
    assert tmp_path.as_uri() in (await everything.call("get-roots-list")).text

    uri = (await everything.call("list_resources")).text.partition(" | ")[0]
    start = (await everything.call("read_resource", uri=uri)).text[:50]
    await everything.call("subscribe_resource", uri=uri)
    await everything.call("toggle-subscriber-updates")
    assert start in (await everything.event(f"{uri} has changed")).text


async def test_a_long_call_shows_progress_until_it_ends(everything):
    await everything.begin(("trigger-long-running-operation", {"duration": 1, "steps": 20}))
    async for event in everything.thread.events():
        if getattr(event, "view_type", None):
            assert event.content["total"] == 20
            break
    assert "completed" in (await everything.result()).text
    assert not await everything.views()


async def test_a_form_with_every_kind_of_field_is_filled_in(everything):
    await everything.begin(("trigger-elicitation-request", {}))
    for said in ["Quince", "Yes", *[""] * 4, "7", "", "Ross", "Piano, Bass", "Skip", "", "Dogs", "Send"]:
        await everything.answer(said)
    text = (await everything.result()).text
    assert all(value in text for value in ("Quince", '"integer": 7', "3.14", "Ross", "Bass", "hero-1", "pet-2"))
