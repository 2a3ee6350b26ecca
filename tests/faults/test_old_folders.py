"""A data folder of each format that has been released opens whole, and its work goes on."""

import json
import re
import shutil
from typing import get_args

import pytest

from infinity_daemon import JsonStores, ToolResult, inputs
from infinity_daemon.core.records import Record
from infinity_daemon.daemon.storage.repair import check_stores
from tests.fixtures.write import FOLDER, Story
from tests.system.world import ROOT
from tests.world import Session

each_format = pytest.mark.parametrize("folder", sorted(FOLDER.parent.glob("format-*")), ids=lambda path: path.name)


def test_the_current_formats_folder_has_every_kind_of_record_and_no_local_path():
    lines = [line for log in FOLDER.rglob("*.jsonl") for line in log.read_bytes().splitlines()]
    kinds = {record["kind"] for line in lines for record in json.loads(line)["records"]}
    assert kinds == {record.model_fields["kind"].default for record in get_args(Record)}
    texts = [path.read_text() for path in FOLDER.rglob("*") if path.is_file()]
    assert {path for text in texts for path in re.findall(r"(?<![\w/])/\w[\w/]*", text)} == {"/project"}


@each_format
@pytest.mark.parametrize("checkpoints", [True, False], ids=["with checkpoints", "from the logs alone"])
async def test_it_opens_whole_and_resumes(folder, tmp_path, checkpoints):
    data = shutil.copytree(folder / "data", tmp_path / "data")
    for path in [] if checkpoints else list(data.rglob("*.state.json")):
        path.unlink()
    assert (await check_stores(JsonStores(data), None, repair=False)).faults == ()
    story = await Story(data).open()
    assert await story.outline() == json.loads((folder / "outline.json").read_text())
    (file,) = [entry.message.file for entry in await story.history() if getattr(entry.message, "file", None)]
    assert await story.system._store.get_file(ROOT, file) == b"line\n" * 10_001

    await story.turn("Wipe it.")
    await story.choose(0)
    await story.wipe.finish("Wiped.")
    feed = next(wait.id for wait in (await story.status()).threads[0].waits if wait.name == "feed")
    await story.post(inputs.CallEvent(call=feed, result=ToolResult(text="Snow."), associative=True))
    await story.clock.advance(hours=12)
    users, events = await story.texts("user"), await story.texts("event")
    await story.close()
    assert users[-2:] == ["Wipe it.", "A reminder."]
    assert users.count("Wipe it.") == 1
    assert events[-2:] == ["Snow.", "OK."]
    assert len(story.wipe.calls) == 1
    assert "The schedule is due" in story.requests[-1].messages[-1].text
    assert story.faults == []


@each_format
async def test_the_daemon_serves_it(folder, world):
    shutil.copytree(folder / "data", world.paths.data)
    await world.start()
    (listed,) = (await world.ok("GET", "/sessions"))["sessions"]
    assert (listed["id"], listed["cwd"], listed["status"]) == (ROOT, "/project", "needs_input")
    outline = json.loads((folder / "outline.json").read_text())
    assert len(await Session(world, ROOT).history()) == len(outline[ROOT]["messages"])
