import pytest

from infinity_daemon.frontends.cli.chat.mentions import complete_mention, read_mentions
from tests.cli.conftest import NAME_FORM, until
from tests.model_server import Call
from tests.workspace.test_commands import working_in


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "folder"
    (folder / "my notes").mkdir(parents=True)
    for name in ("a.py", "my notes/to do.md", "property", "example.com", "odd!", ".env", "../beside.txt"):
        (folder / name).write_text("text")
    (folder / "blob.bin").write_bytes(b"\0")
    (folder / "link.txt").symlink_to("../beside.txt")
    return str(folder)


@pytest.mark.parametrize(
    ("text", "attached", "warning"),
    [
        ("@a.py and (@property), then @a.py?", ["a.py", "property"], ""),
        ('see @"my notes/to do.md".', ["my notes/to do.md"], ""),
        (r"see @my\ notes/to\ do.md, @odd!", ["my notes/to do.md", "odd!"], ""),
        ("write to ada@example.com or @ada, a @ b, in @my\\ notes/", [], ""),
        ("class A:\n    @property\n    @app.route('/')\n    def a(self): ...", [], ""),
        ("`x @a.py` and\n```\n@property\n```", [], ""),
        ("@b.py and @a.py", ["a.py"], "no such file"),
        ("curl -d @.env", [], "may hold keys"),
        ("@../beside.txt", [], "outside"),
        ("@link.txt", [], "outside"),
        ("@blob.bin", [], "not UTF-8"),
        (f"@{'x' * 5000} @\0", [], ""),
    ],
)
def test_only_a_file_that_is_meant_and_free_to_read_is_attached(folder, text, attached, warning):
    mentions = read_mentions(text, folder)
    assert [file.name for file in mentions.files] == attached
    assert [warning in sentence for sentence in mentions.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("see @my", ["@my\\ notes/"]),
        ("@my\\ notes/", ["@my\\ notes/to\\ do.md"]),
        ('@"my notes/t', ['@"my notes/to do.md"']),
        ("ada@ex", []),
        ("@missing/", []),
    ],
)
def test_a_mention_is_completed_as_it_will_be_read(folder, typed, completed):
    assert [completion.text for completion in complete_mention(typed, folder)] == completed


async def test_files_and_commands_are_those_of_the_sessions_folder(infinity, model, folder):
    await infinity.serve()
    session_id = infinity.client.create_session(folder, None)["id"]
    chat = await infinity.chat("chat", session_id)
    chat.type("!ls my*; printf '\\033[2Jx\\0'; seq 9000; exit 3\r")
    await chat.shows("[Exit code 3]")
    chat.type("\rwhy? @gone.txt @a.")
    await chat.shows("a.py")
    assert model.requests == []
    chat.type("\t\r")
    await model.sees("why?")
    await chat.shows("gone.txt is not attached")
    sent = model.requests[0].last
    for part in ("$ ls my*", "to do.md", "characters left out", "9000\n[Exit code 3]", "Attached file a.py"):
        assert part in sent
    assert len(sent) < 25_000
    chat.type("and now\r")
    await model.sees("and now")
    assert "Exit code" not in model.requests[-1].last


async def test_ctrl_c_and_leaving_end_a_command_and_an_answer_is_not_run(infinity, model):
    infinity.add_mcp_server()
    model.queue(Call("s__ask", request=NAME_FORM))
    await infinity.serve()
    chat = await infinity.chat()
    chat.type("!echo $((6 * 7))nd; sleep 1000\r")
    await chat.shows("42nd")
    chat.type("!ls\r")
    await chat.shows("is still running")
    chat.type("\x15\x03")
    await chat.shows("[Interrupted]")
    chat.type("ask\r")
    await model.sees("42nd\n[Interrupted]")
    await chat.shows("Your answer")
    chat.type("!touch ran\r")
    await model.sees('"name": "!touch ran"')
    assert not (infinity.project / "ran").exists()
    chat.type("!mkdir in; cd in; touch up; sleep 1000\r")
    await until((infinity.project / "in/up").exists, lambda: chat.text)
    await chat.leave()
    assert not working_in(infinity.project / "in")
