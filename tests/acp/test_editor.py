"""A daemon and an editor take a while to start, so each test tells a longer story."""

import asyncio
import base64
import io
import json
import sys
from pathlib import Path

import pytest
from acp import RequestError, schema
from PIL import Image

from infinity_daemon.core.inputs import CallQuestion, Question
from infinity_daemon.rap.server import ToolServer
from infinity_daemon.tools.base import Tool
from tests.acp.conftest import Editor
from tests.cli.conftest import NAME_FORM, until
from tests.model_server import Call, Cut, Fail, Raw, Stall, chunk

CUT_OFF = "\n\n*That reply was cut off, and does not count.*"


def dot():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    return schema.ImageContentBlock(data=base64.b64encode(file.getvalue()).decode(), mime_type="image/png")


async def test_a_session_begun_with_run_goes_on_in_the_editor_and_outlives_it(infinity, model):
    model.queue(["Let me see.", Call("echo", text="hi")], "It said hi.")
    editor, _ = await asyncio.gather(Editor(infinity).start(), infinity.ok("run", "Try the echo"))
    assert editor.hello.agent_capabilities.load_session
    [listed] = (await editor.agent.list_sessions(cwd=str(infinity.project))).sessions
    assert (listed.session_id, listed.title) == (infinity.newest, "Try the echo")

    [option] = (await editor.load(listed.session_id)).config_options
    story = [update.session_update for update in editor.updates][:5]
    assert story == ["user_message_chunk", "agent_message_chunk", "tool_call", "tool_call_update", story[1]]
    assert (editor.text("user_message_chunk"), editor.text()) == ("Try the echo", "Let me see.It said hi.")
    assert editor.calls[0].content[0].content.text == "```\nechoed hi\n```"
    assert (option.current_value, [choice.value for choice in option.options]) == ("test/one", ["test/one", "test/two"])

    note = schema.EmbeddedResourceContentBlock(resource={"uri": "file:///my%20notes.md#L1:2", "text": "Buy ```milk```"})
    link = schema.ResourceContentBlock(name="b.py", uri="file:///src/b.py")
    assert await editor.say("Compare ", note, " with", link, dot()) == "end_turn"
    sent = model.requests[-1].turns[-1]
    assert "Compare /my notes.md#L1:2 with /src/b.py" in sent.text
    assert "````\nBuy ```milk```\n````" in sent.text
    assert sent.images == 1
    assert "It said hi." in model.requests[-1].text
    assert (editor.text(), editor.of("user_message_chunk")) == ("ok", [])
    await editor.load(editor.session)
    assert [u.content.mime_type for u in editor.of("user_message_chunk") if u.content.type == "image"] == ["image/png"]

    changed = await editor.agent.set_config_option(session_id=editor.session, config_id="model", value="test/two")
    assert changed.config_options[0].current_value == "test/two"
    model.queue(slow := Stall("Working on it"))
    turn = editor.say("Take your time")
    await editor.shows("Working on it")
    await editor.close()
    with pytest.raises(ConnectionError):
        await turn
    slow.go.set()
    await infinity.becomes("idle")
    assert (infinity.client.history(editor.session)[-1]["text"], model.requests[-1].model) == ("Working on it", "two")


async def test_the_editor_starts_the_daemon_and_sees_its_files_change(infinity, model):
    infinity.settings.write_text(infinity.settings.read_text().replace("bundled = false", ""))
    editor = await Editor(infinity).start()
    await editor.new()
    model.queue(
        Call("write_file", path="a.txt", content="one\ntwo"),
        Call("edit_file", path="a.txt", old_text="two", new_text="2\n"),
        Call("read_file", path="a.txt", offset=2),
        Call("read_file", path="none.txt"),
    )
    assert await editor.say("Make a file") == "end_turn"
    path, (write, edit, read, missing) = str(infinity.project / "a.txt"), editor.calls
    diffs = [(diff.path, diff.old_text, diff.new_text) for diff in write.content + edit.content]
    assert diffs == [(path, None, "one\ntwo"), (path, "one\ntwo", "one\n2\n")]
    assert (edit.title, edit.kind, edit.status, edit.locations[0].path) == ("Edit a.txt", "edit", "completed", path)
    assert (read.kind, read.locations[0].line, missing.status) == ("read", 2, "failed")
    assert editor.of("session_info_update")[0].title == "Make a file"

    # The editor's own servers get their values as they were given.
    values = ["${HOME}", "~/x", "${UNSET:-a} $${b}}", "it's $5 \\1"]
    seen, older = infinity.project / "seen", str(Path(__file__).parents[1] / "mcp" / "older.py")
    script = (
        "import json, os, runpy, sys; seen = json.dumps([sys.argv[1:], os.environ['TOKEN']]);"
        f"open({str(seen)!r}, 'w').write(seen); runpy.run_path({older!r}, run_name='__main__')"
    )
    env = [schema.EnvVariable(name="TOKEN", value="${TEST_MODEL_KEY}")]
    await editor.new(schema.McpServerStdio(name="mine", command=sys.executable, args=["-c", script, *values], env=env))
    model.queue(Call("mine__say", text="from the editor's server"))
    await editor.say("Use it")
    assert "from the editor's server" in model.requests[-1].last
    assert json.loads(seen.read_text()) == [values, "${TEST_MODEL_KEY}"]
    await editor.new()
    await editor.say("And here?")
    assert "mine__say" not in model.requests[-1].tools
    await editor.close()


async def test_turns_stream_and_end_as_they_do_for_run(editor, infinity, model):
    await editor.new()
    thoughts = [chunk(reasoning_content="Hm, "), chunk(reasoning_content="easy.")]
    model.queue(Raw(*thoughts, chunk(content="Fo"), slow := Stall(), chunk(content="ur."), chunk("stop"), "[DONE]"))
    turn = editor.say("2 + 2?")
    await editor.shows("Fo")
    with pytest.raises(RequestError, match="busy with your last prompt"):
        await editor.agent.prompt(session_id=editor.session, prompt=[schema.TextContentBlock(text="And?")])
    slow.go.set()
    assert (await turn, editor.text(), editor.text("agent_thought_chunk")) == ("end_turn", "Four.", "Hm, easy.")

    model.queue(Raw(chunk(content="Wrong"), slow := Stall(), Cut("")), "Right")
    turn = editor.say("Again")
    await editor.shows("Wrong")
    slow.go.set()
    assert await turn == "end_turn"
    assert editor.text().startswith("Wrong")
    assert editor.text().endswith(f"{CUT_OFF}\n\nRight")

    model.queue(Stall("On and on"))
    turn = editor.say("Ramble")
    await editor.shows("On and on")
    await editor.agent.cancel(session_id=editor.session)
    assert await turn == "cancelled"
    assert infinity.client.session(editor.session)["status"] == "idle"

    model.queue(Stall("More"))
    turn = editor.say("Ramble")
    await editor.shows("More")
    await editor.agent.cancel(session_id=editor.session)
    assert (await editor.say("At once"), await turn) == ("end_turn", "cancelled")
    assert editor.text().split("\n")[-1] == "ok"

    await editor.agent.cancel(session_id=editor.session)  # One that comes late strikes no later prompt.
    model.queue(Call("sleep", seconds=0.2), "ReplyWaived.")
    assert (await editor.say("Nap"), editor.text()) == ("end_turn", "ReplyWaived.")

    model.queue(Call("sleep", seconds=7200), "Awake.")
    assert (await editor.say("Sleep"), editor.text()) == ("end_turn", "*The session waits for a timer in 2h.*\n\n")
    infinity.client.send(editor.session, "Wake up")
    await editor.shows("Awake.")
    assert editor.text("user_message_chunk") == "Wake up"

    model.queue(Stall("Busy"))
    turn = editor.say("Work")
    await editor.shows("Busy")
    infinity.client.stop(editor.session)
    assert await turn == "end_turn"
    assert "was stopped" in editor.text()

    for _ in range(2):
        model.queue(Fail(401, "wrong key"))
        with pytest.raises(RequestError, match="wrong key"):
            await editor.say("Fail")

    # A child's report wakes the agent between prompts.
    def reply(request):
        if request.turns[-1].role == "user" and "Delegate" in request.last:
            return Call("spawn_thread", instructions="nap now")
        if "nap now" in request.last:
            return Call("sleep", seconds=7200)
        if "Tell them" in request.last:
            return Call("report_to_parent", report="The build is green")
        return "Good news." if "build is green" in request.last else "noted"

    model.default = reply
    assert await editor.say("Delegate") == "end_turn"
    infinity.client.send(infinity.client.session(editor.session)["threads"][1]["id"], "Tell them")
    await editor.shows("Good news.")
    assert any(call.title == "Report from a thread" and "green" in str(call.content) for call in editor.calls)

    audio = schema.AudioContentBlock(data="", mime_type="audio/wav")
    for request, message in [
        (editor.agent.load_session(cwd="/", session_id="nothing", mcp_servers=[]), "nothing"),
        (editor.agent.new_session(cwd="here", mcp_servers=[]), "absolute path"),
        (editor.agent.prompt(session_id="nothing", prompt=[]), "Load it first"),
        (editor.agent.prompt(session_id=editor.session, prompt=[audio]), "Audio"),
        (editor.agent.set_config_option(session_id=editor.session, config_id="model", value="nobody/x"), "nobody"),
    ]:
        with pytest.raises(RequestError, match=message):
            await request


async def test_approvals_are_asked_in_the_editor_and_may_be_settled_anywhere(editor, infinity, model):
    await editor.new()
    model.queue([Call("deploy", version="1"), Call("deploy", version="2")])
    turn = editor.say("Ship both")
    for _ in range(2):
        call, options, choice = await editor.asked()
        version = next(c.raw_input["version"] for c in editor.calls if c.tool_call_id == call.tool_call_id)
        assert f'"{version}"' in call.content[0].content.text
        assert [option.kind for option in options] == ["allow_once", "allow_always", "reject_once"]
        choice.set_result(0 if version == "1" else 2)
    assert await turn == "end_turn"
    assert [call.status for call in editor.calls] == ["completed", "failed"]

    model.queue(Call("deploy", version="3"))
    turn = editor.say("Ship")
    call, _, _ = await editor.asked()
    infinity.client.answer(infinity.client.session(editor.session)["prompts"][0]["id"], 0)
    assert await turn == "end_turn"
    assert editor.calls[0].status == "completed"
    await until(lambda: editor.withdrawn == [call.tool_call_id], lambda: "the request to be withdrawn")

    model.queue(Call("deploy", version="4"))
    turn = editor.say("Ship")
    _, _, choice = await editor.asked()
    await editor.agent.cancel(session_id=editor.session)
    choice.set_result(None)
    assert await turn == "cancelled"
    assert editor.calls[0].status == "failed"

    model.queue(Call("spawn_thread", instructions="ship five"))
    model.default = lambda request: Call("deploy", version="5") if "ship five" in request.last else "ok"
    turn = editor.say("Delegate")
    call, _, choice = await editor.asked()
    assert editor.calls[-1].title.startswith(f"Thread {editor.session}.1 asks: Run deploy")
    choice.set_result(None)
    assert await turn == "end_turn"
    assert "still open" in editor.text()
    turn = editor.say("Well?")
    (await editor.asked())[2].set_result(0)
    assert await turn == "end_turn"
    assert await model.sees("shipped 5")
    assert [u.status for u in editor.of("tool_call_update") if u.tool_call_id == call.tool_call_id] == ["completed"]


async def test_a_tools_questions_and_links_reach_the_editor(infinity, model):
    infinity.add_mcp_server()
    infinity.settings.write_text(infinity.settings.read_text().replace("s__hang", "s__gated"))
    editor, _ = await asyncio.gather(Editor(infinity).start(), infinity.serve())
    await editor.new()
    model.queue(Call("s__ask", request=NAME_FORM))
    assert await editor.say("Ask me") == "end_turn"
    assert "Who?" in editor.text()
    assert await editor.say("Ada") == "end_turn"
    assert '"name": "Ada"' in model.requests[-1].last

    colour = {"type": "object", "properties": {"colour": {"type": "string", "enum": ["red", "blue"]}}}
    model.queue(Call("s__ask", request={"message": "Which?", "requestedSchema": colour}))
    turn = editor.say("Ask me")
    _, options, choice = await editor.asked()
    choice.set_result([option.name for option in options].index("blue"))
    assert await turn == "end_turn"
    assert '"colour": "blue"' in model.requests[-1].last

    model.queue(Call("s__gated"))
    turn = editor.say("Pay")
    call, _, choice = await editor.asked()
    assert "open http://127.0.0.1/pay" in call.content[0].content.text
    choice.set_result(0)
    assert await turn == "end_turn"
    assert editor.calls[0].status == "completed"
    await editor.close()


async def test_an_editor_with_forms_is_asked_for_text_within_the_turn(infinity, model):
    infinity.add_mcp_server()
    editor, _ = await asyncio.gather(Editor(infinity).start(elicitation={"form": {}}), infinity.serve())
    await editor.new()

    async def form():
        message, mode, response = await asyncio.wait_for(editor.forms.get(), 20)
        assert "Who?" in message
        assert (mode.session_id, list(mode.requested_schema.properties)) == (editor.session, ["answer"])
        return response

    model.queue(Call("s__ask", request=NAME_FORM))
    turn = editor.say("Ask me")
    (await form()).set_result(schema.CancelElicitationResponse())
    assert await turn == "end_turn"
    assert "still open" in editor.text()
    turn = editor.say("Well?")
    (await form()).set_result(schema.AcceptElicitationResponse(content={"answer": "Ada"}))
    assert await turn == "end_turn"
    await model.sees('"name": "Ada"')

    required = NAME_FORM | {"requestedSchema": NAME_FORM["requestedSchema"] | {"required": ["name"]}}
    model.queue(Call("s__ask", request=required))
    turn = editor.say("Ask me")
    (await form()).set_result(schema.DeclineElicitationResponse())
    assert await turn == "end_turn"
    assert '"decline"' in model.requests[-1].last

    model.queue(Call("s__ask", request=NAME_FORM))
    turn = editor.say("Ask me")
    (await form()).set_exception(RequestError.method_not_found("elicitation/create"))
    assert await turn == "end_turn"
    assert "next message answers" in editor.text()
    assert await editor.say("Grace") == "end_turn"
    assert '"name": "Grace"' in model.requests[-1].last
    await editor.close()


async def test_a_closed_thread_goes_on_and_its_notifications_are_no_longer_muted(editor, infinity, model, tmp_path):
    told = tmp_path / "told"
    command = json.dumps(["/bin/sh", "-c", f'echo "$INFINITY_TEXT" >> {told}'])
    infinity.settings.write_text(f"{infinity.settings.read_text()}[notify]\ncommand = {command}\n")
    assert editor.hello.agent_capabilities.session_capabilities.close is not None
    await editor.new()
    assert await editor.say("Hello") == "end_turn"
    model.queue(stall := Stall("The bread"))
    infinity.client.send(editor.session, "Tell me when it is done.")
    await editor.shows("The bread")

    await editor.agent.close_session(session_id=editor.session)
    await editor.agent.close_session(session_id=editor.session)
    with pytest.raises(RequestError, match="not open"):
        await editor.say("Hello?")
    stall.go.set()
    await until(lambda: told.exists() and told.read_text() == "The bread\n", lambda: "a notification")
    assert editor.updates == []


async def test_closing_a_thread_cancels_the_editors_turn(editor, infinity, model):
    await editor.new()
    model.queue(Stall("Half of"))
    turn = editor.say("Go")
    await editor.shows("Half of")
    await editor.agent.close_session(session_id=editor.session)
    assert await turn == "cancelled"
    assert infinity.client.session(editor.session)["status"] == "idle"


class SignIn(Tool):
    name, description, parameters = "calendar", "Read the calendar.", {"type": "object"}

    async def execute(self, args, id, call_id, context):
        question = Question(kind="oauth", text="Sign in", url="http://127.0.0.1/in")
        await context.send(CallQuestion(call=id, question=question))
        self.finish = lambda: context.send_result(id, "Nothing today.")


async def test_a_turn_waits_for_a_sign_in_and_ends_at_a_limit(infinity, model):
    infinity.settings.write_text(infinity.settings.read_text() + "[limits]\nrounds_per_turn = 3\n")
    async with ToolServer("kit", [calendar := SignIn()]) as tools:
        infinity.settings.with_name("rap.json").write_text(json.dumps({"tool_sets": [{"server_url": tools.url}]}))
        editor, _ = await asyncio.gather(Editor(infinity).start(), infinity.serve())
        await editor.new()
        model.queue(Call("calendar"), "You are free.")
        turn = editor.say("Am I busy?")
        await editor.shows("Open <http://127.0.0.1/in>")
        await calendar.finish()
        assert await turn == "end_turn"
        assert editor.text().endswith("You are free.")
        model.default = Call("sleep", seconds=0.01)
        assert await editor.say("Loop") == "max_turn_requests"
        assert "rounds_per_turn" in editor.text()
        await editor.close()


async def test_a_restart_in_mid_turn_misses_and_repeats_nothing(editor, infinity, model):
    await editor.new()
    model.queue(Call("echo", text="once"), Stall("Half of"), ["Half of it.", Call("deploy", version="1")], "Done.")
    turn = editor.say("Go")
    await editor.shows("Half of")
    await infinity.crash()
    _, _, choice = await editor.asked()
    await infinity.crash()
    choice.set_result(0)
    assert (await turn, editor.text()) == ("end_turn", "Half of it.Done.")
    assert [call.title for call in editor.of("tool_call")] == ["echo", "deploy"]
    assert editor.requests.empty()
    assert [call.status for call in editor.calls] == ["completed", "completed"]

    await infinity.ok("shutdown")
    assert await editor.say("Still there?") == "end_turn"
    assert editor.text() == "ok"
