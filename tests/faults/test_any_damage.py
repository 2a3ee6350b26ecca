"""Whatever befalls its logs, a repaired session keeps every line that was spared, and goes on."""

import os
import random
import shutil

import pytest

from infinity_daemon import JsonStores, inputs
from infinity_daemon.daemon.storage.repair import check_stores
from infinity_daemon.stores.lines import decode_line
from tests.fixtures.write import FOLDER, Story

SEEDS = int(os.environ.get("DAMAGE_SEEDS", "30"))
FOLDERS = sorted(FOLDER.parent.glob("format-*"))


def damage(lines, draw):
    """Leaves the end alone where a change could not be told from a write that never finished."""
    at = draw.randrange(len(lines))
    line, is_last = lines[at], at == len(lines) - 1
    cut = draw.randrange(len(line))
    changes = [b"rubbish\n", line[:cut] + b"\n" + line[cut:], line[:cut] + b"\xff" + line[cut + 1 : -1] + b"\n"]
    changes += [line[: cut // 2] + b"\n", line + line, line.replace(b'{"seq":', b'{"seq":9', 1)]
    if not is_last:
        changes += [b"", line[:-1], line[:cut], line[:cut] + bytes(len(line) - cut - 1) + b"\n"]
    lines[at : at + (1 if is_last or draw.random() < 0.8 else min(5, len(lines) - at - 1))] = filter(
        None, [draw.choice(changes)]
    )


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_repaired_session_goes_on(tmp_path, seed):
    draw = random.Random(seed)
    data = shutil.copytree(FOLDERS[seed % len(FOLDERS)] / "data", tmp_path / "data")
    logs = sorted(data.rglob("*.jsonl"))
    before = {log: log.read_bytes().splitlines(keepends=True) for log in logs}
    after = {log: list(lines) for log, lines in before.items()}
    for _ in range(draw.randint(1, 6)):
        damage(after[draw.choices(logs, [len(before[log]) + 5 for log in logs])[0]], draw)
    for log, lines in after.items():
        log.write_bytes(b"".join(lines))
        if draw.random() < 0.5:
            log.with_suffix(".state.json").unlink()

    assert (await check_stores(JsonStores(data), None, repair=True)).faults == ()
    again = await check_stores(JsonStores(data), None, repair=True)
    assert again.faults == again.repairs == ()
    for log, lines in after.items():
        (copy,) = list(log.parent.glob(f"{log.name}.damaged-*")) or [log]
        assert copy.read_bytes() == b"".join(lines)
        spared = [decode_line(line) for line in before[log] if line in lines]
        saved = await JsonStores(data).conversations.read(log.stem)
        assert [commit.seq for commit in spared if commit not in saved] == []

    story = await Story(data).open()
    try:
        await story.clock.advance(hours=3)
        while (await story.status()).prompts:
            await story.choose(None)
        for thread in (await story.status()).threads:
            for wait in (wait for wait in thread.waits if wait.kind == "subscription"):
                await story.post(inputs.Cancel(call=wait.id), thread.id)
        assert await story.state() == "idle", await story.status()
        assert await (await story.thread()).ask("Still there?") == "OK."
    finally:
        await story.close()
    assert story.job.calls == story.deploy.calls == story.wipe.calls == story.feed.calls == story.faults == []
