import asyncio
import json
import re
import stat
from pathlib import Path

from aiohttp import web

from tests.model_server import Call
from tests.world import tool_server


async def test_a_fork_ends_at_a_number_that_show_prints(infinity, model):
    model.queue("first", "second")
    await infinity.serve()
    await infinity.ok("run", "one")
    await infinity.ok("run", "-c", "two")
    seq = re.search(r"#(\d+)\n  first\n", (await infinity.ok("show")).out)[1]
    fork = (await infinity.ok("fork", infinity.newest, "--at", seq)).out.strip()
    assert [message["text"] for message in infinity.client.history(fork)] == ["one", "first"]


async def test_a_session_moves_through_a_private_file_and_runs_once_resumed(infinity, model, tmp_path):
    model.queue(Call("sleep", seconds=7200))
    await infinity.serve()
    await infinity.ok("run", "rest")
    session, file = infinity.newest, infinity.project / "s.jsonl"
    assert await infinity.json("export", session, "-o", "s.jsonl") == {"id": session, "file": str(file)}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert list(infinity.project.iterdir()) == [file]
    printed = (await infinity.ok("export", session)).out
    assert printed.count("\n") == file.read_text().count("\n")
    assert (await infinity("import", "s.jsonl")).code == 1

    for words, piped in ((["s.jsonl"], None), (["-"], printed.encode())):
        await infinity.ok("rm", "-y", session)
        imported = json.loads((await infinity.ok("import", *words, "--folder", "..", "--json", input=piped)).out)
        assert (imported["id"], imported["status"], imported["cwd"]) == (session, "paused", str(tmp_path))
    assert await infinity.json("resume", session) == {"resumed": [session]}
    await infinity.becomes("waiting")
    assert await infinity.json("prune", "--days", "1") == {"threads": 0}


async def test_bad_files_get_one_message(infinity):
    await infinity.serve()
    await infinity.ok("run", "hello")
    (infinity.project / "junk").write_bytes(b"\xff junk")
    (infinity.project / "empty").touch()
    exports = [["export", infinity.newest, "-o", path] for path in (".", "no/folder")]
    for words in (["import", "junk"], ["import", "empty"], ["import", "nothing"], *exports):
        done = await infinity(*words)
        assert done.code in (1, 2), words
        assert done.err.count("\n") == 1, words


async def test_markdown_is_for_reading_and_keeps_tool_text_in_its_fence(infinity, model):
    model.queue(Call("echo", text="```\n# out\x1b"), "**done**")
    await infinity.serve()
    await infinity.ok("run", "hello")
    text = (await infinity.ok("export", infinity.newest, "--format", "markdown")).out
    assert "\n````\nechoed ```\n# out\\x1b\n````\n" in text
    assert "\n**done**\n" in text
    assert "## You (" in text


async def test_an_export_that_is_cut_short_leaves_the_old_file_and_names_another_version(infinity):
    async def answer(request):
        if not request.path.endswith("/export"):
            known = {"/v1/health": {"version": "0.0.1"}, "/v1/sessions/s": {"id": "s"}}
            refusal = {"error": {"code": "not_found", "message": "No such route."}}
            return web.json_response(known.get(request.path, refusal), status=200 if request.path in known else 404)
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"{}\n")
        await asyncio.sleep(0)
        request.transport.close()
        return response

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.UnixSite(runner, infinity.paths.socket).start()
    (file := infinity.project / "s.jsonl").write_text("old")
    try:
        export, usage = await infinity("export", "s", "-o", "s.jsonl"), await infinity("usage")
    finally:
        await runner.cleanup()
    assert export.code == 1
    assert "went away" in export.err
    assert file.read_text() == "old"
    assert list(infinity.project.iterdir()) == [file]
    assert "version 0.0.1" in usage.err
    assert "infinity shutdown" in usage.err


async def test_both_ends_of_a_move_name_a_server_that_keeps_state(infinity):
    servers = {"tool_sets": [tool_server("remember"), tool_server("echo")]}
    Path(infinity.paths.tool_servers).write_text(json.dumps(servers))
    await infinity.serve()
    await infinity.ok("run", "hello")
    exported = await infinity.ok("export", session := infinity.newest)
    assert exported.err.count("The RAP server test keeps state") == 1
    await infinity.ok("rm", "-y", session)
    imported = await infinity.ok("import", "-", input=exported.out.encode())
    assert imported.err.count("The RAP server test keeps state") == 1
    assert imported.out.strip() == session


async def test_an_import_gets_the_exports_folder_only_if_the_user_is_in_it_or_agrees(infinity, tmp_path):
    await infinity.serve()
    await infinity.ok("run", "hello")
    session = infinity.newest
    export = (await infinity.ok("export", session)).out
    await infinity.ok("rm", "-y", session)
    imported = json.loads((await infinity.ok("import", "-", "--json", input=export.encode())).out)
    assert imported["cwd"] == str(infinity.project)
    await infinity.ok("rm", "-y", session)

    (infinity.project / "theirs.jsonl").write_text(export.replace(str(infinity.project), str(tmp_path), 1))
    refused = await infinity("import", "theirs.jsonl")
    assert refused.code == 1
    assert f"with --folder. It was exported from {tmp_path}." in refused.err
    for answer, code, folders in [("n", 1, []), ("y", 0, [str(tmp_path)])]:
        terminal = await infinity.terminal("import", "theirs.jsonl")
        await terminal.shows("[y/N]")
        terminal.type(f"{answer}\n")
        assert await terminal.exit() == code
        assert [found["cwd"] for found in infinity.client.sessions()["sessions"]] == folders
