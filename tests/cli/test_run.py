import asyncio
import json
import os
import stat
from subprocess import PIPE

import psutil
import pytest
from PIL import Image

from tests.cli.conftest import NAME_FORM
from tests.documents.making import pdf
from tests.model_server import Call, Cut, Fail, Stall


async def test_a_pipe_gets_only_the_answers(infinity, model):
    model.queue(["Let me see.", Call("echo", text="hi")], Cut("half an ans"), Call("patch"), "all done")
    await infinity.serve()
    run = await infinity.ok("run", "greet", "them")
    assert run.out == "all done\n"
    assert '  → echo text="hi"\n  ← echo: echoed hi\n' in run.err
    assert "  ← patch: a.txt\n    @@ -1 +1 @@\n    -old\n    +new\n" in run.err
    assert run.err.count("retrying: ") == 1
    assert "\x1b" not in run.err


async def test_two_runs_at_once_share_one_detached_daemon(infinity):
    infinity.env["INFINITY_HOME"] = "../home"
    runs = await asyncio.gather(infinity.ok("run", "one"), infinity.ok("run", "two"))
    assert [run.out for run in runs] == ["ok\n", "ok\n"]
    assert len(infinity.client.sessions()["sessions"]) == 2
    pid = infinity.client.status()["pid"]
    assert (os.getsid(pid), psutil.Process(pid).cwd()) == (pid, "/")
    assert stat.S_IMODE(os.stat(infinity.paths.logs).st_mode) == 0o700


async def test_a_daemon_that_cannot_start_says_why(infinity):
    infinity.settings.with_name("data").write_text("a file in the way")
    run = await infinity("run", "hello")
    assert run.code == 1
    assert run.err.startswith("error: The daemon did not start.")
    assert infinity.paths.data in run.err


async def test_an_unknown_model_is_one_message_and_leaves_no_session(infinity):
    await infinity.serve()
    run = await infinity("run", "--model", "nobody/one", "hello")
    assert (run.code, run.out, run.err.count("\n")) == (1, "", 1)
    assert "nobody" in run.err
    assert infinity.client.sessions()["sessions"] == []


async def test_piped_input_is_appended_without_its_byte_order_mark(infinity):
    await infinity.serve()
    await infinity.ok("run", "explain", input="café \ufffd".encode("utf-8-sig"))
    assert infinity.client.history(infinity.newest)[0]["text"] == "explain\n\ncafé \ufffd"


@pytest.mark.parametrize(
    ("words", "piped", "cause"),
    [
        (["run", "explain"], "menu\ncafé".encode("cp1252"), "The piped input, line 2: this is not UTF-8"),
        (["run", "explain"], "menu".encode("utf-16"), "The piped input is not UTF-8 text"),
        (["send", "any"], "menu".encode("utf-16-le"), "The piped input is not UTF-8 text"),
        (["run", "café".encode("cp1252")], None, "What was typed is not UTF-8"),
    ],
)
async def test_text_that_is_not_utf8_is_refused_before_anything_starts(infinity, words, piped, cause):
    run = await infinity(*words, input=piped)
    assert run.code == 1
    assert cause in run.err
    assert not infinity.is_up()


async def test_a_session_goes_on_with_only_its_new_answers(infinity, model):
    model.queue("first", "second", "third")
    await infinity.serve()
    first = await infinity.json("run", "one")
    assert (first["answers"], first["status"]) == (["first"], "idle")
    assert (await infinity.ok("run", "--session", first["id"][:4], "two")).out == "second\n"
    assert (await infinity.ok("run", "--continue", "--model", "test/two", "three")).out == "third\n"
    assert model.requests[-1].model == "two"


async def test_a_detached_run_can_be_picked_up(infinity, model):
    model.queue(stall := Stall("later"))
    await infinity.serve()
    session = (await infinity.ok("run", "--detach", "work")).out.strip()
    stall.go.set()
    assert (await infinity.ok("run", "--session", session)).out == "later\n"


async def test_a_short_sleep_is_waited_out_and_a_long_one_is_left(infinity, model):
    model.queue(Call("sleep", seconds=0.2), ["Good night.", Call("sleep", seconds=7200)])
    await infinity.serve()
    run = await infinity.ok("run", "rest")
    assert len(model.requests) == 2
    assert "waits for a timer in 2h" in run.err
    assert f"infinity run --session {infinity.newest} --follow" in run.err


async def test_following_stays_until_the_session_is_stopped(infinity, model):
    model.queue("first", "second")
    await infinity.serve()
    run = await infinity.spawn("run", "--follow", "--json", "one")
    assert json.loads(await run.stdout.readline())["answers"] == ["first"]
    await infinity.ok("send", infinity.newest, "two")
    assert json.loads(await run.stdout.readline())["answers"] == ["second"]
    await infinity.ok("stop", infinity.newest)
    assert await run.wait() == 7


async def test_a_failure_a_pause_and_a_provider_that_is_down_each_have_an_exit_code(infinity, model):
    infinity.settings.write_text(infinity.settings.read_text() + "[limits]\nrounds_per_turn = 2\n")
    model.queue(Fail(401, "bad key"))
    await infinity.serve()
    failed = await infinity("run", "one")
    assert (failed.code, failed.out, failed.err.count("bad key")) == (5, "", 1)

    model.queue(Fail(429, "slow down", {"Retry-After": "3600"}))
    down = await infinity("run", "two")
    assert down.code == 6
    assert "slow down" in down.err
    assert "waits for the provider" in down.err

    model.default = Call("echo", text="again")
    paused = await infinity("run", "three")
    assert paused.code == 4
    assert "rounds_per_turn" in paused.err


async def test_without_a_terminal_a_prompt_is_left_for_the_answer_command(infinity, model):
    model.queue(Call("deploy", version="v1"), "it is live")
    await infinity.serve()
    run = await infinity("run", "ship")
    session = infinity.newest
    assert run.code == 3
    assert "1. Allow once" in run.err
    assert f"infinity answer {session} NUMBER" in run.err
    assert (await infinity("answer", session)).code == 3
    assert "Give a number from 1 to" in (await infinity("answer", session, "9")).err
    await infinity.ok("answer", session, "1")
    assert (await infinity.ok("run", "--session", session)).out == "it is live\n"
    assert "no open prompt" in (await infinity("answer", session, "1")).err


async def test_a_terminal_streams_text_and_shows_it_once(infinity, model):
    model.queue(stall := Stall("so far so good"))
    run = await infinity.terminal("run", "hello")
    await run.shows("so far so good")
    stall.go.set()
    assert await run.exit() == 0
    assert run.text == "Started the daemon. `infinity shutdown` stops it.\nso far so good\n"


async def test_a_terminal_asks_prompts_even_with_piped_input(infinity, model):
    model.queue(Call("deploy", version="v1"), "it is live")
    await infinity.serve()
    run = await infinity.terminal("run", "ship", stdin=PIPE)
    run.type("1\n")  # Typed before the question, so it approves nothing.
    run.process.stdin.close()
    await run.shows("Choose 1-")
    run.type("maybe\n")
    await run.shows("does not name one choice")
    await run.shows("from 1 to 3.\nChoose 1-")
    run.type("allow once\n")
    assert await run.exit() == 0
    assert run.text.endswith("shipped v1\nit is live\n")


async def test_a_prompt_that_is_answered_elsewhere_stops__asking(infinity, model):
    model.queue(Call("deploy", version="v1"), "as you wish")
    await infinity.serve()
    run = await infinity.terminal("run", "ship")
    await run.shows("Choose 1-")
    await infinity.ok("answer", infinity.newest, "deny")
    assert await run.exit() == 0
    assert "settled elsewhere" in run.text
    assert "shipped" not in run.text


async def test_a_denial_tells_the_model_its_reason(infinity, model):
    model.queue(Call("deploy", version="v1"), Call("deploy", version="v2"), "as you wish")
    await infinity.serve()
    run = await infinity.terminal("run", "ship")
    await run.shows("Choose 1-")
    run.type("deny: Not v1.\n")
    await run.shows("v2")
    assert "Only the denial" in (await infinity("answer", infinity.newest, "1", "--reason", "No.")).err
    await infinity.ok("answer", infinity.newest, "--reason", "Nor v2.")
    assert await run.exit() == 0
    assert all(f"The user says: {reason}" in model.requests[-1].text for reason in ("Not v1.", "Nor v2."))


async def test_ctrl_d_leaves_a_prompt_open(infinity, model):
    model.queue(Call("deploy", version="v1"))
    await infinity.serve()
    run = await infinity.terminal("run", "ship")
    await run.shows("Choose 1-")
    run.type("\x04")
    assert await run.exit() == 3
    assert infinity.client.session(infinity.newest)["status"] == "needs_input"


async def test_ctrl_c_leaves_the_session_running_and_says_how_to_come_back(infinity, model):
    model.queue(Stall("thinking aloud"))
    await infinity.serve()
    run = await infinity.terminal("run", "hello")
    await run.shows("thinking aloud")
    run.type("\x03")
    assert await run.exit() == 130
    assert f"infinity stop {infinity.newest}" in run.text
    assert infinity.client.session(infinity.newest)["status"] == "running"


async def test_a_run_outlasts_a_crash_of_the_daemon(infinity, model):
    model.queue(Call("echo", text="hi"), Stall("half an ans"), "the whole answer")
    await infinity.serve()
    running = asyncio.create_task(infinity.ok("run", "hello"))
    await model.sees("echoed hi")
    await infinity.crash()
    run = await running
    assert run.out == "the whole answer\n"
    assert run.err.count("← echo") == 1


async def test_images_documents_and_text_files_are_attached_and_other_files_refused(infinity, model):
    Image.new("RGB", (4, 4)).save(infinity.project / "dot.png")
    files = {"notes.md": b"```\nhi\n", "blob.bin": b"\x00\x01", "broken.png": b"not a picture", "a.pdf": pdf("Fig")}
    for name, data in files.items():
        (infinity.project / name).write_bytes(data)
    await infinity.serve()
    await infinity.ok("run", "look", "--attach", "dot.png", "--attach", "notes.md", "--attach", "a.pdf")
    turn = model.requests[0].turns[0]
    assert turn.images == 1
    assert "look\n\nAttached file notes.md:\n````\n```\nhi\n````" in turn.text
    assert "Attached file a.pdf:\n```\n[Page 1]\nFig" in turn.text
    for name in ("blob.bin", "broken.png", "nothing", "."):
        refused = await infinity("run", "look", "--attach", name)
        assert (refused.code, refused.err.count("\n")) == (1, 1)
    (infinity.project / "old.ini").write_bytes("[menu]\ncafé".encode("cp1252"))
    assert "old.ini, line 2: this is not UTF-8" in (await infinity("run", "look", "--attach", "old.ini")).err
    assert len(infinity.client.sessions()["sessions"]) == 1
    await infinity.ok("send", infinity.newest, "--attach", "dot.png")
    await infinity.becomes("idle")
    assert model.requests[-1].turns[-1].images == 1


async def test_a_prompt_for_text_is_answered_by_command_or_on_a_terminal(infinity, model):
    infinity.add_mcp_server()
    model.queue(Call("s__ask", request=NAME_FORM), Call("s__ask", request=NAME_FORM))
    await infinity.serve()
    run = await infinity("run", "ask")
    assert run.code == 3
    assert f"infinity answer {infinity.newest} TEXT" in run.err
    await infinity.ok("answer", infinity.newest, "Ada")
    run = await infinity.terminal("run", "--continue")
    await run.shows("Your answer: ")
    run.type("Grace H\n")
    assert await run.exit() == 0
    assert '"name": "Ada"' in model.requests[-1].text
    assert '"name": "Grace H"' in model.requests[-1].text


async def test_a_webhooks_url_and_secret_are_shown_whole(infinity, model):
    infinity.settings.write_text(infinity.settings.read_text().replace("bundled = false", "bundled = true"))
    model.queue(Call("create_webhook", signed=True))
    await infinity.serve()
    run = await infinity.ok("run", "listen")
    (result,) = [message for message in infinity.client.history(infinity.newest) if message["role"] == "tool"]
    show = await infinity.terminal("show", width=40)
    assert await show.exit() == 0
    for line in result["display"][0]["content"].splitlines():
        assert line in run.err
        assert line in show.text
