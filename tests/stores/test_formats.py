"""The stored format can change: older lines are read, newer ones are left alone, and a changed one is noticed."""

import hashlib
import json
import shutil

import pytest
from pydantic import TypeAdapter

from infinity_daemon import JsonStores
from infinity_daemon.core.records import FORMAT
from infinity_daemon.core.thread import CHECKPOINT_VERSION, Thread
from infinity_daemon.daemon.storage.repair import check_stores
from infinity_daemon.errors import Damaged, NewerFormat
from infinity_daemon.stores.checkpoints import decode_checkpoint, encode_checkpoint
from infinity_daemon.stores.files.salvage import fold
from infinity_daemon.stores.lines import BadLine, commit_json, decode_line, encode_line, with_checksum
from tests.fixtures.write import FOLDER
from tests.stores.commits import created, fill, said

PAYMENT = said(2, "pay 100 to the café")


def test_a_change_to_any_byte_of_a_line_is_noticed():
    line = encode_line(PAYMENT)
    for place in range(len(line) - 1):
        with pytest.raises(BadLine):
            decode_line(line[:place] + bytes([line[place] ^ 8]) + line[place + 1 :])


@pytest.mark.parametrize(
    "save",
    [lambda line: line.replace(b"\n", b"\r\n"), lambda line: json.dumps(json.loads(line)).encode()],
    ids=["CRLF", "respaced"],
)
def test_a_line_that_a_tool_has_only_written_differently_is_whole(save):
    assert decode_line(save(encode_line(PAYMENT))) == PAYMENT


@pytest.mark.parametrize(
    ("old", "new"), [(b'"user"', b'"hologram"'), (b'"text"', b'"mood":1,"text"')], ids=["kind", "field"]
)
@pytest.mark.parametrize("damage_before", [b"", b"rubbish\n"], ids=["alone", "after damage"])
async def test_a_whole_line_that_cannot_be_read_is_newer_and_repair_leaves_it(tmp_path, old, new, damage_before):
    await fill(JsonStores(tmp_path).conversations, "a", created())
    (log,) = tmp_path.rglob("a.jsonl")
    newer = log.read_bytes() + damage_before + with_checksum(commit_json(PAYMENT).replace(old, new))
    log.write_bytes(newer + encode_line(said(3, "three")))
    before = log.read_bytes()
    with pytest.raises(Damaged if damage_before else NewerFormat):
        await JsonStores(tmp_path).conversations.read("a")
    report = await check_stores(JsonStores(tmp_path), None, repair=True)
    assert "Upgrade" in report.faults[0]
    assert log.read_bytes() == before


async def test_an_older_folder_keeps_its_marker_until_it_is_written_to(tmp_path):
    data = shutil.copytree(FOLDER.with_name("format-1") / "data", tmp_path / "data")
    await check_stores(JsonStores(data), None, repair=False)
    assert json.loads((data / "format.json").read_text()) == {"format": 1}
    await fill(JsonStores(data).conversations, "a", created())
    assert json.loads((data / "format.json").read_text()) == {"format": FORMAT}


def test_a_checkpoint_of_another_version_is_ignored(monkeypatch):
    checkpoint = encode_checkpoint(Thread("a", seq=1))
    assert decode_checkpoint(checkpoint) == Thread("a", seq=1)
    monkeypatch.setattr("infinity_daemon.stores.checkpoints._START", b"[99,")
    assert decode_checkpoint(checkpoint) is None


async def test_a_change_to_the_fold_comes_with_a_new_checkpoint_version():
    """If this fails, raise CHECKPOINT_VERSION, unless that is unreleased, and then put the new digest here."""
    lines = (FOLDER.with_name("format-1") / "data/sessions/s/s/s.jsonl").read_bytes().splitlines()
    states = [fold("s", map(decode_line, lines[:count])) for count in range(1, len(lines) + 1)]
    digest = hashlib.sha256(TypeAdapter(list[Thread]).dump_json(states)).hexdigest()[:16]
    assert (CHECKPOINT_VERSION, digest) == (2, "118827360e3308cd")
