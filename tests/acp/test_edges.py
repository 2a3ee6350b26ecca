import base64
import json
import os
import sys

import pytest
from acp import schema
from hypothesis import given, settings
from hypothesis import strategies as st

from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.daemon.config.server_variables import expand
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.acp.calls import result_fields
from infinity_daemon.frontends.acp.inputs import message_of, server_list
from infinity_daemon.frontends.acp.narrator import Narrator
from infinity_daemon.frontends.acp.questions import Questions
from infinity_daemon.frontends.cli.commands.acp import acp
from tests.documents.making import docx

SESSION = {"id": "s", "cwd": "/project", "model": "test/one"}


def test_without_the_extra_one_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "acp", None)
    with pytest.raises(BadInput, match=r"pip install 'infinity-daemon\[acp\]'"):
        acp.callback()


async def test_run_by_hand_it_says_what_it_is_for(infinity):
    done = await infinity("acp")
    assert (done.code, done.out) == (1, "")
    assert "editor's settings" in done.err


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["$", "{", "}", "${", "HOME", ":-", "~", "/", "env:=", "\\"])).map("".join))
def test_a_servers_values_are_never_expanded(value):
    servers = [
        schema.McpServerStdio(name="a", command="/my tool", args=[value], env=[{"name": "X", "value": value}]),
        schema.SseMcpServer(name="b", url=f"http://127.0.0.1/{value}", headers=[{"name": "X", "value": value}]),
    ]
    entries = parse_servers(json.dumps(server_list(servers)), "list").entries.values()
    a, b = (expand(entry, "/project", os.environ) for entry in entries)
    assert (a.command, a.env, b.headers) == (("/my tool", value), {"X": value}, {"X": value})
    assert (b.kind, b.url) == ("mcp_sse", f"http://127.0.0.1/{value}")


@pytest.mark.parametrize(
    ("again", "whole", "shown"),
    [
        (["a", "bc"], "abcd", "abcd"),
        ([], "abc", "abc"),
        (["a", "x"], "axy", "ab|axy"),
        (["a"], "a", "ab|a"),
    ],
)
def test_a_reply_that_starts_again_is_repeated_only_if_it_differs(again, whole, shown):
    narrator = Narrator(SESSION, [])
    events = [("delta", {"text": "ab"}), ("discard", {}), *(("delta", {"text": piece}) for piece in again)]
    events.append(("message", {"role": "assistant", "text": whole}))
    text = "".join(update.content.text for event in events for update in narrator.updates_for(event))
    assert text == shown.replace("|", "\n\n*That reply was cut off, and does not count.*\n\n")


def test_each_hunk_is_a_diff_and_a_patch_without_any_is_text():
    def content(patch):
        message = {"text": "Edited.", "display": [7, {"type": "diff", "content": {"path": "a", "patch": patch}}]}
        return result_fields(message, "/project")["content"]

    diffs = content("--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n same\n--- x\n+y\n@@ -9 +9,0 @@\n-gone\n")
    assert [(diff.old_text, diff.new_text) for diff in diffs] == [("same\n-- x\n", "same\ny\n"), ("gone\n", "")]
    assert content("![](x)")[0].content.text == "```\n![](x)\n```"


def test_a_sign_in_link_is_shown_once_and_holds_the_turn_until_it_is_used():
    questions = Questions(None, None, "s", None)
    narrator = Narrator(SESSION, [])
    prompt = {"id": "p", "kind": "oauth", "text": "Sign in.", "url": "http://127.0.0.1/in?a=%20&b=> ![](x)"}
    [note] = [update for _ in range(2) for update in questions.review({"prompts": [prompt]}, narrator)]
    assert note.content.text.endswith("Open <http://127.0.0.1/in?a=%20&b=%3E%20![](x)>\n\n")
    assert questions.hold_the_turn
    assert not [*questions.review({"prompts": []}, narrator)]
    assert not questions.hold_the_turn


def embedded(path, **content):
    return [schema.EmbeddedResourceContentBlock(resource={"uri": path.as_uri(), **content})]


def test_a_file_that_the_editor_read_in_the_wrong_encoding_is_refused(tmp_path):
    path = tmp_path / "old prices.ini"
    path.write_bytes("café".encode("cp1252"))
    with pytest.raises(BadInput, match=r"old prices\.ini is not UTF-8"):
        message_of(embedded(path, text="caf\ufffd"))
    assert message_of(embedded(path, text="café")).attachments[0].plain_text() == "café"
    path.write_bytes("caf\ufffd".encode())
    assert message_of(embedded(path, text="caf\ufffd")).attachments[0].plain_text() == "caf\ufffd"


def test_an_embedded_document_is_attached_whatever_its_type_is_said_to_be(tmp_path):
    document = docx("Quince")
    message = message_of(embedded(tmp_path / "a", blob=base64.b64encode(document).decode()))
    assert message.attachments == [(str(tmp_path / "a"), document)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_that_comes_as_bytes_must_be_utf8(tmp_path, encoding):
    def send(encoding):
        blob = base64.b64encode("café".encode(encoding)).decode()
        return message_of(embedded(tmp_path / "a.txt", blob=blob, mime_type="text/plain")).attachments[0].plain_text()

    assert send("utf-8-sig") == "café"
    with pytest.raises(BadInput, match="is not UTF-8"):
        send(encoding)
