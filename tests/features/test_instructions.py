from infinity_daemon import AgentSystemBuilder, InMemoryConversationStore, InMemoryStateStore, Instructions
from infinity_daemon.testing import FakeClock, ScriptedModel, says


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
