import os
import re
import stat

from PIL import Image

from tests.cli.conftest import NAME_FORM, until
from tests.model_server import Call, Fail, Stall

UP = "\x1b[A"


def said(infinity):
    return [message["text"] for message in infinity.client.history(infinity.newest) if message["role"] == "user"]


async def test_plain_infinity_chats_on_a_terminal_and_prints_help_elsewhere(infinity, model):
    assert "Commands:" in (await infinity.ok()).out
    assert "needs a terminal" in (await infinity("chat")).err
    model.queue(["Let me **see**.", Call("patch")], "- all done")
    chat = await infinity.chat()
    assert infinity.client.sessions()["sessions"] == []
    chat.type("fix\\\rit\x1b\rnow\r")
    await chat.shows("all done")
    text = await chat.leave()
    assert said(infinity) == ["fix\nit\nnow"]
    activity = "  → patch\n  ← patch: a.txt\n    @@ -1 +1 @@\n    -old\n    +new"
    assert f" fix\n  it\n  now\n\nLet me see.\n\n{activity}\n\n • all done\n" in text
    assert text.endswith(f"infinity chat {infinity.newest}")


async def test_typing_goes_on_while_the_agent_works_and_ctrl_c_interrupts(infinity, model):
    model.queue(Stall("thinking aloud"), "heard you")
    await infinity.serve()
    chat = await infinity.chat()
    chat.type("one\r")
    await chat.shows("thinking aloud")
    chat.type("two\rthr")
    await chat.shows("queued: two")
    chat.type("\x03")
    await chat.shows("heard you")
    chat.type("ee\r")
    await model.sees("three")
    assert said(infinity) == ["one", "two", "three"]
    assert "cut off" in await chat.leave()


async def test_ctrl_d_sends_what_was_entered_and_leaves_the_session_running(infinity, model):
    model.queue(Stall("at work"))
    await infinity.serve()
    chat = await infinity.chat()
    chat.type("remember me\r")
    assert "carries on" in await chat.leave()
    await model.sees("remember me")
    assert infinity.client.session(infinity.newest)["status"] == "running"

    again = await infinity.chat("chat", "--continue")
    await again.shows("at work")
    again.type(f"{UP}")
    await until(lambda: again.text.count("remember me") == 2, lambda: again.text)
    assert stat.S_IMODE(os.stat(f"{infinity.paths.data}/chat-history").st_mode) == 0o600


async def test_a_prompt_is_answered_in_place_but_not_by_what_was_typed_before_it(infinity, model):
    stall = Stall("Shipping.")
    model.queue([stall, Call("deploy", version="v1")], "it is live")
    await infinity.serve()
    chat = await infinity.chat()
    chat.type("ship\r1")
    await chat.shows("Shipping.")
    stall.go.set()
    await chat.shows("Send or clear your message")
    chat.type("\x7f")
    await chat.shows("▸ 3. Deny")
    chat.type("maybe\r")
    await chat.shows("does not name one choice")
    chat.type(f"\x15{UP}{UP}\r")
    await chat.shows("it is live")
    assert "▸ Allow once\n" in chat.text
    assert "shipped v1" in chat.text
    assert "3. Deny" not in chat.text


async def test_a_free_text_answer_stays_out_of_the_history_and_progress_is_shown(infinity, model):
    infinity.add_mcp_server()
    model.queue(Call("s__ask", request=NAME_FORM), Call("s__hang", steps=3))
    await infinity.serve()
    chat = await infinity.chat()
    chat.type("ask\r")
    await chat.shows("Your answer")
    chat.type("/home of Ada\r")
    await model.sees('"name": "/home of Ada"')
    await chat.shows("hang: 3")
    with open(f"{infinity.paths.data}/chat-history") as history:
        assert "Ada" not in history.read()


async def test_the_chat_outlasts_a_crash_with_nothing_missed_or_repeated(infinity, model):
    model.queue(Call("echo", text="hi"), Stall("first part\n\nsecond"), "first part\n\nsecond part", "got it")
    await infinity.serve()
    chat = await infinity.chat()
    chat.type("hello\r")
    await chat.shows("second")
    infinity.daemon.kill()
    await chat.shows("Lost the daemon")
    await infinity.serve()
    await chat.shows("second part")
    await infinity.becomes("idle")
    infinity.daemon.kill()
    await chat.shows("Lost the daemon")
    chat.type("meanwhile\r")
    await infinity.serve()
    await chat.shows("got it")
    text = await chat.leave()
    assert [text.count(part) for part in ("hello", "← echo", "first part", "second", "meanwhile")] == [1] * 5
    assert "cut off" not in text
    assert "Lost" not in text


async def test_slash_commands_steer_the_session(infinity, model, tmp_path):
    def reply(request):
        if len(request.turns) == 1:
            return Call("spawn_thread", instructions="nap now")
        return Call("sleep", seconds=7200) if "nap now" in request.last else "noted"

    model.default = reply
    Image.new("RGB", (4, 4)).save(infinity.project / "a dot.png")
    await infinity.serve()
    chat = await infinity.chat()
    steps = [
        ("/stop", "no session yet"),
        ("/help", "/compact"),
        ("/attach nothing.txt", "Cannot attach nothing.txt"),
        ("/attach a dot.png", "attached: a dot.png"),
        ("delegate", "waiting for a timer in 2h"),
        ("/model nobody/one", "nobody"),
        ("/model test/two", "Using test/two"),
        ("/compact", "Compacted the earlier"),
        ("/sessions", "WAITS FOR"),
        ("/threads 1", "→ sleep"),
        ("/threads 0\r/stop", "The session is stopped."),
        ("/nope", "is not a command"),
    ]
    for keys, shown in steps:
        chat.type(f"{keys}\r")
        await chat.shows(shown)
    session = infinity.client.session(infinity.newest)
    assert (session["model"], session["status"], model.requests[0].turns[0].images) == ("test/two", "stopped", 1)


async def test_a_failure_and_a_deletion_are_explained(infinity, model):
    model.queue(Fail(401, "bad key"))
    await infinity.serve()
    chat = await infinity.chat()
    chat.type("one\r")
    await chat.shows("Send a message to try again.")
    infinity.client.delete_session(infinity.newest)
    await chat.shows("starts a new session")
    chat.type("two\r")
    await chat.shows("\nok\n")
    assert said(infinity) == ["two"]


async def test_a_long_session_opens_on_its_newest_messages(infinity, model):
    await infinity.serve()
    session = infinity.client.create_session(infinity.project)["id"]
    for number in range(12):
        infinity.client.send(session, f"note {number}.")
        await infinity.becomes("idle")
    text = await (await infinity.chat("chat", session[:5])).leave()
    assert re.findall(r"note (\d+)", text) == [str(number) for number in range(2, 12)]
    assert "older messages" in text


async def test_a_narrow_chat_without_colour_passes_on_no_escape_or_link(infinity, model):
    infinity.env["NO_COLOR"] = "1"
    model.queue(stall := Stall("\x1b]0;title\x07 [a](http://b.example) `c` \u202e end"))
    await infinity.serve()
    chat = await infinity.chat(width=30)
    chat.type("hello\r")
    await chat.shows("end")
    stall.go.set()
    await infinity.becomes("idle")
    assert "(http://b.example) `c`" in await chat.leave()
    assert not re.search(r"\x1b\]|\x07|\u202e|\x1b\[(\d+;)*[349]\d[;m]", chat.raw)
