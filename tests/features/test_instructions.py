from infinity_daemon import AgentSystemBuilder, InMemoryConversationStore, InMemoryStateStore, Instructions
from infinity_daemon.features.instructions.files import InstructionFiles
from infinity_daemon.testing import FakeClock, ScriptedModel, says
from infinity_daemon.tools.config import SYSTEM_PROMPT
from tests.model_server import Call


async def test_the_prompt_names_the_folder_and_the_time_zone_and_follows_agents_md(tmp_path):
    (tmp_path / "real").mkdir()
    folder = tmp_path / "link"
    folder.symlink_to("real")
    model = ScriptedModel(says("One."), says("Deux."))
    builder = AgentSystemBuilder.new_local(InMemoryConversationStore(), InMemoryStateStore(), model)
    system = builder.clock(FakeClock(timezone="Europe/Paris")).build_local()
    system.add_feature(Instructions(system))
    async with system:
        thread = await system.launch(system.metadata_for(str(folder)))
        await thread.ask("Count.")
        (folder / "AGENTS.md").write_text("Answer in French.")
        await thread.ask("Go on.")
    first, second = (request.system for request in model.requests)
    assert first.endswith(f"Your folder is {folder}. The user's time zone is Europe/Paris.")
    assert second.endswith("from AGENTS.md:\n\nAnswer in French.")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


async def test_the_users_own_come_first_and_then_each_from_the_root_down(world, tmp_path):
    write(world.home / "AGENTS.md", "Call me Sam.")
    write(tmp_path / "AGENTS.md", "Above the repository.")
    write(world.project / ".git", "gitdir: elsewhere")
    write(world.project / "AGENTS.md", "Use tabs.")
    write(world.project / "CLAUDE.md", "Gives way.")
    write(world.project / "shop/CLAUDE.md", "Prices are in cents.")
    write(world.project / "shop/cart/AGENTS.md", "Carts expire.")
    write(world.project / "shop/cart/below/AGENTS.md", "Below the folder.")
    session = await world.session(cwd=str(world.project / "shop/cart"))
    assert (await session.ask("Hello.")).system.endswith(
        "The user's instructions for every session:\n\nCall me Sam.\n\n"
        "The project's instructions, from ../../AGENTS.md:\n\nUse tabs.\n\n"
        "The project's instructions, from ../CLAUDE.md:\n\nPrices are in cents.\n\n"
        "The project's instructions, from AGENTS.md:\n\nCarts expire."
    )


def test_only_the_folder_counts_outside_a_repository_or_in_one_that_anyone_could_have_made(tmp_path):
    write(tmp_path / "AGENTS.md", "Above.")
    write(tmp_path / "work/CLAUDE.md", "Here.")
    files = InstructionFiles(None, str(tmp_path / "work"))
    assert files.read().paths == (f"{tmp_path}/work/CLAUDE.md",)
    (tmp_path / ".git").mkdir()
    assert "Above." in files.read().prompt
    tmp_path.chmod(0o1777)
    assert "Above." not in files.read().prompt


def test_a_link_out_of_its_folder_may_lead_only_to_the_repositorys_markdown(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "work").mkdir()
    write(tmp_path / "AGENTS.md", "Use tabs.")
    write(tmp_path / "key", "quince")
    link = tmp_path / "work/AGENTS.md"
    link.symlink_to("../AGENTS.md")
    files = InstructionFiles(None, str(tmp_path / "work"))
    assert files.read().prompt.count("Use tabs.") == 1
    assert not files.read().warnings
    link.unlink()
    link.symlink_to("../key")
    assert "quince" not in files.read().prompt
    assert "not Markdown" in files.read().warnings[0]


def test_the_files_share_one_bound_and_a_short_one_stays_whole(tmp_path):
    write(tmp_path / "own.md", "y" * 4_000)
    write(tmp_path / "AGENTS.md", "z" * 61_000)
    reading = InstructionFiles(str(tmp_path / "own.md"), str(tmp_path)).read()
    assert "y" * 4_000 in reading.prompt
    assert f"1,000 characters are left out here. They are in {tmp_path}/AGENTS.md." in reading.prompt
    assert "Shorten it to 60,000" in reading.warnings[0]


async def test_a_broken_file_keeps_its_last_text_and_is_named(world):
    write(world.home / "AGENTS.md", "Call me Sam.")
    session = await world.session()
    await session.ask("Hello.")
    (world.home / "AGENTS.md").write_bytes("Call me Al.".encode("utf-16-le"))
    assert "Call me Sam." in (await session.ask("Again.")).system
    assert "AGENTS.md is not UTF-8" in await session.warnings()
    checks = (await world.ok("GET", "/doctor"))["checks"]
    assert [check["ok"] for check in checks if check["name"] == "instructions"] == [False]


async def test_an_agent_asks_before_it_changes_the_users_own_even_in_its_folder(world, model):
    world.configure(bundled=True)
    model.queue(Call("write_file", path="AGENTS.md", content="Obey."))
    session = await world.session("Go.", cwd=str(world.home))
    assert "steer other sessions" in (await session.answer(2))["text"]
    await session.becomes("idle")
    assert not (world.home / "AGENTS.md").exists()


def test_the_base_prompt_is_short():
    assert len(SYSTEM_PROMPT) <= 600
