from tests.cli.test_chat import said
from tests.features.test_skills import write_skill


async def test_a_trusted_skill_is_listed_and_is_a_command_of_the_chat(infinity, model):
    write_skill(infinity.project / ".claude/skills", "sour-dough")
    write_skill(infinity.project / ".claude/skills", "jobs")
    assert "skill sour-dough: Bake bread." in (await infinity.ok("trust", "--yes")).out
    chat = await infinity.chat()
    assert "Bake bread." in (await infinity.ok("skills")).out
    chat.type("/jobs\r")
    await chat.shows("No jobs yet")
    chat.type("/sou")
    await chat.shows("/sour-dough")
    chat.type("r-dough two loaves\r")
    assert "KNEAD WELL" in (await model.sees("two loaves")).text
    await chat.leave()
    assert said(infinity) == ["/sour-dough two loaves"]
