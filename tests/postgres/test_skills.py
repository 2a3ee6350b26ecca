import shutil

from tests.features.test_skills import write_skill
from tests.model_server import Call
from tests.world import Session


async def test_a_worker_lists_and_loads_the_skills_of_the_sessions_daemon(home, back, model):
    owner = home("owner")
    write_skill(owner.home / "skills", "bread")
    session = await owner.session()
    on_owner = await session.ask("Hello.")
    await owner.stop()
    shutil.rmtree(owner.home / "skills")  # On another machine, it would not be there.

    await back.start()
    model.queue(Call("load_skill", name="bread"))
    on_worker = await Session(back, session.id).ask("Bake.")
    assert on_worker.tools == on_owner.tools
    assert "KNEAD WELL" in on_worker.last
