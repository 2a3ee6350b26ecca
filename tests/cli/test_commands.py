import json
import os

import pytest

from infinity_daemon.version import __version__
from tests.model_server import Call

HOSTILE = "\x1b]0;title\x07\x9b2J\u202eevil\rover"


async def test_commands_that_only_read_or_manage_start_no_daemon(infinity):
    for words in ("ls", "show x", "status", "stop x", "rm -y x", "model", "compact x", "answer x", "usage", "export x"):
        done = await infinity(*words.split())
        assert (done.code, done.out, done.err.count("\n")) == (1, "", 1)
        assert "infinity serve" in done.err
    assert (await infinity.ok("shutdown")).err == "The daemon is not running.\n"
    assert (await infinity.ok("--version")).out == f"infinity {__version__}\n"
    assert not infinity.is_up()


@pytest.mark.parametrize("words", [["run"], ["run", " "], ["run", "-f", "-d", "x"], ["ls", "-n", "0"], [HOSTILE]])
async def test_wrong_usage_is_one_line(infinity, words):
    done = await infinity(*words)
    assert (done.code, done.err.count("\n")) == (2, 1)
    assert "--help" in done.err
    assert "\x1b" not in done.err


async def test_ls_and_show_say_what_each_thread_waits_for(infinity, model):
    def reply(request):
        if len(request.turns) == 1:
            return Call("spawn_thread", instructions="nap now")
        return Call("sleep", seconds=7200) if "nap now" in request.last else "The child naps."

    model.default = reply
    await infinity.serve()
    await infinity.ok("run", "delegate a nap")
    session = infinity.newest
    head, row = (await infinity.ok("ls")).out.splitlines()
    assert row.split()[:2] == [session, "waiting"]
    assert row[head.index("WAITS FOR") :] == "a timer in 2h"
    assert await infinity.json("ls") == await infinity.json("ls", "--all") == infinity.client.sessions()

    shown = (await infinity.ok("show")).out
    assert "\n  delegate a nap\n" in shown
    assert "\n  The child naps.\n" in shown
    child = infinity.client.session(session)["threads"][1]["id"]
    assert f"{session}  waiting for thread {child}\n         └─ {child}  waiting for a timer in 2h\n" in shown
    assert "→ sleep" in (await infinity.ok("show", child.replace(session, session[:5]))).out
    assert [m["text"] for m in (await infinity.json("show", session, "-n", "1"))["messages"]] == ["The child naps."]


async def test_no_text_can_command_the_terminal(infinity, model):
    model.queue(Call("echo", text=HOSTILE), HOSTILE)
    await infinity.serve()
    for words in (["run", HOSTILE], ["ls"], ["show"], ["show", "--full"], ["show", "--json"], ["show", HOSTILE]):
        done = await infinity(*words)
        assert not set(done.out + done.err) & set("\x1b\x07\x9b\u202e\r"), words
    assert (await infinity.json("show"))["messages"][-1]["text"] == HOSTILE


async def test_a_narrow_terminal_without_colour_gets_plain_lines_that_fit(infinity):
    await infinity.serve()
    await infinity.ok("run", "a question that is a good deal too long for so narrow a terminal")
    infinity.env["NO_COLOR"] = "1"
    for width in (1, 45):
        listing = await infinity.terminal("ls", width=width)
        assert await listing.exit() == 0
    assert "\x1b" not in listing.raw
    assert infinity.newest in listing.text
    assert max(map(len, listing.text.splitlines())) <= 45


async def test_a_closed_pipe_ends_the_command_quietly(infinity):
    await infinity.serve()
    await infinity.ok("run", "hello")
    reader, writer = os.pipe()
    os.close(reader)
    for command in ("ls", "show"):
        done = await infinity(command, stdout=writer)
        assert (done.code, done.err) == (141, "")
    os.close(writer)


async def test_a_deleted_folder_is_named_as_the_cause(infinity):
    for words in (["run", "hello"], ["trust"]):
        done = await infinity(*words, before=["sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec "$@"', "sh"])
        assert done.code == 1
        assert "folder has been deleted" in done.err


async def test_rm_asks_first(infinity):
    await infinity.serve()
    await infinity.ok("run", "hello")
    session = infinity.newest
    assert "--yes" in (await infinity("rm", session)).err
    assert (await infinity("rm", "--yes", session, "nobody")).code == 1
    assert (await infinity("rm", "--yes", f"{session}.1")).code == 1
    for keys, code, left in (("\n", 1, 1), ("y\n", 0, 0)):
        rm = await infinity.terminal("rm", session[:4])
        await rm.shows("[y/N]")
        rm.type(keys)
        assert (await rm.exit(), len(infinity.client.sessions()["sessions"])) == (code, left)


async def test_a_model_is_listed_read_and_changed(infinity):
    await infinity.serve()
    await infinity.ok("run", "hello")
    assert {"test/one", "test/two"} <= set((await infinity.ok("model")).out.split())
    await infinity.ok("model", infinity.newest, "test/two")
    assert (await infinity.ok("model", infinity.newest)).out == "test/two\n"
    assert (await infinity("model", infinity.newest, "nobody/two")).code == 1


async def test_compact_waits_for_the_summary(infinity, model):
    await infinity.serve()
    session = infinity.client.create_session(infinity.project)["id"]
    assert (await infinity.json("compact", session))["summary"] is None
    for number in range(8):
        infinity.client.send(session, f"{number} " + "word " * 4000)
        await infinity.becomes("idle")
    model.queue("the gist")
    assert (await infinity.json("compact", session))["summary"] == "the gist"


async def test_a_project_is_warned_of_once_until_it_is_trusted(infinity, model):
    assert (await infinity("trust", "--yes")).code == 1
    servers = infinity.project / ".infinity" / "rap.json"
    servers.parent.mkdir()
    servers.write_text(json.dumps({"tool_sets": [{"type": "toolset_command", "command": "true --from-the-project"}]}))
    refused = await infinity("trust")
    assert refused.code == 1
    assert "true --from-the-project" in refused.err
    assert "--yes" in refused.err
    assert not infinity.is_up()

    model.queue(Call("echo", text="hi"))
    await infinity.serve()
    assert (await infinity.ok("run", "hello")).err.count("infinity trust") == 1
    trust = await infinity.terminal("trust")
    await trust.shows("[y/N]")
    trust.type("y\n")
    assert await trust.exit() == 0
    assert "infinity trust" not in (await infinity.ok("run", "hello")).err


async def test_shutdown_returns_once_the_daemon_is_gone(infinity):
    await infinity.serve()
    assert f"pid {infinity.daemon.pid}" in (await infinity.ok("status")).out
    assert "already running" in (await infinity("serve")).err
    assert await infinity.json("shutdown") == {"pid": infinity.daemon.pid}
    assert not infinity.is_up()
    assert await infinity.daemon.wait() == 0


async def test_start_up_imports_nothing_heavy(infinity):
    infinity.env["PYTHONPROFILEIMPORTTIME"] = "1"
    heavy = {"aiohttp", "pydantic", "asyncio", "rich", "http"}
    for words, unwanted in ((["ls"], heavy | {"click"}), (["--help"], heavy)):
        loaded = {line.split("|")[-1].strip() for line in (await infinity(*words)).err.splitlines()}
        assert "infinity_daemon.client" in loaded
        assert not loaded & unwanted


async def test_ls_filters_by_status_folder_and_text(infinity, model):
    (infinity.project / "below").mkdir()
    model.queue("about herons", Call("sleep", seconds=7200))
    await infinity.serve()
    idle = (await infinity.json("run", "one"))["id"]
    waiting = (await infinity.ok("run", "-d", "two", cwd=infinity.project / "below")).out.strip()
    await infinity.becomes("waiting")
    for words, found in (
        (["--status", "idle", "--status", "failed"], [idle]),
        (["--folder", "below", "--all"], [waiting]),
        (["--text", "herons", "--folder", "."], [idle]),
    ):
        assert [session["id"] for session in (await infinity.json("ls", *words))["sessions"]] == found
    assert (await infinity.ok("ls", "--text", "egrets")).err == "No session matches.\n"


async def test_usage_is_listed_by_day_model_and_session(infinity):
    await infinity.serve()
    used = (await infinity.json("run", "count me"))["usage"]
    assert (await infinity.json("usage"))["total"] == used
    rows = {row[0]: row[1:] for line in (await infinity.ok("usage")).out.splitlines() if (row := line.split())}
    assert rows["total"] == rows["test/one"] == rows[infinity.newest][:-2]
    assert rows["total"][0] == f"{used['input_tokens']:,}"


async def test_a_key_that_the_daemon_lacks_is_named_with_the_cure(infinity):
    assert (await infinity.ok("run", "hello")).err == ""
    infinity.env["OPENROUTER_API_KEY"] = "dummy-key"
    for words in (["run", "hello"], ["status"]):
        said = (await infinity.ok(*words)).err
        assert "OPENROUTER_API_KEY" in said
        assert "infinity shutdown" in said
        assert "dummy-key" not in said


async def test_the_shell_completes_commands_and_session_ids(infinity):
    assert "_INFINITY_COMPLETE" in (await infinity.ok("completion", "zsh")).out
    await infinity.serve()
    await infinity.ok("run", "hello")
    for line, found in (("infinity imp", "import"), (f"infinity chat {infinity.newest[:2]}", infinity.newest)):
        infinity.env |= {"_INFINITY_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        assert (await infinity.ok()).out == f"plain,{found}\n"
