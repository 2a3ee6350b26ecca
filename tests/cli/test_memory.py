async def test_the_user_adds_edits_lists_and_forgets(infinity, tmp_path):
    await infinity.serve()
    added = await infinity.json("memory", "add", "Likes", "tea")
    assert added["source"] == "user"

    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\necho "* Has a cat" >> "$1"\n')
    editor.chmod(0o700)
    infinity.env["VISUAL"] = str(editor)
    await infinity.ok("memory", "edit")
    listed = await infinity.ok("memory")
    assert listed.out.splitlines() == [f"{added['date']}  user: Likes tea", "no date     by hand: Has a cat"]

    await infinity.ok("memory", "forget", "tea")
    assert infinity.client.memory()["entries"] == [{"text": "Has a cat", "date": None, "source": None}]
