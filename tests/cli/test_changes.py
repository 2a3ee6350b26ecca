from tests.cli.conftest import until
from tests.model_server import Call


async def work(infinity, model):
    infinity.settings.write_text(infinity.settings.read_text().replace("bundled = false", ""))
    (infinity.project / "list").write_text("eggs\n")
    await infinity.serve()
    model.queue(
        Call("edit_file", path="list", old_text="eggs", new_text="flour"),
        Call("write_file", path="a\nb", content=""),
        "done",
    )


async def test_changes_are_listed_with_diffs_and_undone_by_id_file_or_time(infinity, model):
    await work(infinity, model)
    await infinity.ok("run", "change it")
    path = infinity.project / "list"
    listed = (await infinity.ok("changes", infinity.newest[:5], "--diff")).out
    assert listed.startswith("changed list ")
    assert "    -eggs\n    +flour\nadded   a\\nb " in listed

    assert "--yes" in (await infinity("undo", infinity.newest)).err
    assert "is no session, job or changed file" in (await infinity("undo", "typo", "--yes")).err
    short = infinity.newest[:2]
    model.queue(Call("write_file", path=short, content=""), Call("move_file", path=short, to="moved"), "done")
    await infinity.ok("send", infinity.newest, "again")
    await until((infinity.project / "moved").exists, lambda: "the move")
    assert f"Write ./{short}" in (await infinity("undo", short, "--yes")).err
    await infinity.ok("undo", f"./{short}", "--yes")
    assert (await infinity.ok("undo", "list", "--yes")).out == "restored list\n"
    assert path.read_text() == "eggs\n"
    await infinity.ok("undo", "--redo")
    path.write_text("sugar\n")
    clash = await infinity("undo", "--since", "1h", "--yes")
    assert clash.code == 1
    assert "removed  a\\nb\nconflict: list is left as it is" in clash.out
    assert path.read_text() == "sugar\n"


async def test_the_chat_undoes_the_last_turn_and_shows_what_a_child_changed(infinity, model):
    await work(infinity, model)
    chat = await infinity.chat()
    chat.type("change it\r")
    await chat.shows("done")
    model.default = lambda request: Call("delete_file", path="list") if "Your task" in request.last else "ok"
    model.queue(Call("spawn_thread", instructions="Tidy up."))
    chat.type("delegate\r")
    await chat.shows("Thread 1 has changed 1 file:\n    deleted list")
    chat.type("/undo\r")
    await chat.shows("restored list")
    assert (infinity.project / "list").read_text() == "flour\n"
    chat.type("/changes\r")
    await chat.shows("deleted list (undone)")
    await chat.leave()
