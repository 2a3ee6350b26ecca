"""Skills, through the daemon: where they come from, what a model is told, and what they do not allow."""

import json
from pathlib import Path

import pytest

from infinity_daemon.daemon.config import trust
from infinity_daemon.errors import BadInput
from infinity_daemon.features.skills.skill import read_skill
from tests.features.test_job_files import YEARLY, job_with, quick_polls, run_once
from tests.features.test_job_files import write as write_job
from tests.model_server import Call

__all__ = ["quick_polls"]


def write_skill(shelf, name, body="KNEAD WELL", description="Bake bread.", more=""):
    path = shelf / name / "SKILL.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"---\nname: {name}\ndescription: {description}\n{more}---\n{body}\n")
    return path


def trust_project(world):
    trust.grant(world.paths, trust.review(str(world.project)))


@pytest.fixture
def shelf(world):
    return world.home / "skills"


@pytest.mark.parametrize(
    "text",
    [
        "---\nname: bread\ndescription: Use when: it's loaf #1\n---\nKnead.",
        "\ufeff---\r\nname: bread\r\ndescription: Use when: it's loaf #1\r\n---\r\nKnead.\r\n",
        "\n--- \nName: Bread # mine\n# A remark\ndescription: Use when:\n  it's loaf #1\n--- \n\nKnead.",
        "---\ndescription: >-\n  Use when:\n  it's loaf #1\nhint: [a] [b\nmetadata:\n  name: other\n---\nKnead.",
        "---\ndescription: |\n\tUse when: it's loaf #1\n---\nKnead.",
        "---\n  name: \"bread\"\n  description: 'Use when: it''s loaf #1'\n---\nKnead.",
        "---\nname:bread\ndescription: 'Use when: it's loaf #1'\n---\nKnead.",
        '---\ndescription: "Use when: it\\x27s loaf #1" # quoted\n---\nKnead.',
    ],
)
def test_front_matter_is_taken_as_people_write_it(tmp_path, text):
    path = write_skill(tmp_path, "bread")
    path.write_bytes(text.encode())
    skill = read_skill(str(path))
    assert (skill.name, skill.description, skill.instructions) == ("bread", "Use when: it's loaf #1", "Knead.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# Bread", "no front matter"),
        (b"---\nname: bread\n", "never ends"),
        (b"---\nname: bread\n---\nKnead.", "no description"),
        (b'---\ndescription: "Bake\n---\n', "never closed"),
        (b"---\ndescription: caf\xe9\n---\n", "not UTF-8"),
        pytest.param(b"x" * 2**21, "1 MiB", id="huge"),
    ],
)
def test_a_broken_skill_is_refused_with_its_cause(tmp_path, content, cause):
    path = write_skill(tmp_path, "bread")
    path.write_bytes(content)
    with pytest.raises(BadInput, match=f"bread/SKILL.md.*{cause}"):
        read_skill(str(path))


async def test_a_skill_is_listed_then_loaded_and_outlasts_compaction_and_a_restart(world, model, shelf):
    session = await world.session()
    without_skills = await session.ask("Hello.")
    assert "skill" not in json.dumps(without_skills.body).replace(str(world.project), "")

    path = write_skill(shelf, "bread")
    write_skill(shelf, "broken", description="")
    listed = await session.ask("And now?")
    assert "- bread: Bake bread." in listed.text
    assert "KNEAD" not in listed.text
    assert "broken/SKILL.md is left out: it has no description" in await session.warnings()
    checks = (await world.ok("GET", "/doctor"))["checks"]
    assert [check["ok"] for check in checks if check["name"] == "skills"] == [False, True]
    (offered,) = [tool for tool in listed.body["tools"] if tool["function"]["name"] == "load_skill"]
    assert len(json.dumps(offered["function"])) <= 250

    model.queue(Call("load_skill", name="bread"))
    assert "KNEAD WELL" in (await session.ask("Bake.")).last
    for number in range(3):
        await session.ask(f"Message {number}. " * 500)
    await world.ok("POST", f"/threads/{session.id}/compact")
    await session.becomes("idle")
    await world.restart()
    later = await session.ask("Still there?")
    assert await session.texts("summary")
    assert later.text.count("KNEAD WELL") == 1

    path.write_text(path.read_text().replace("WELL", "GENTLY"))
    assert "KNEAD GENTLY" in (await session.ask("Again.")).last
    other = await world.session()
    assert "KNEAD" not in (await other.ask("Hello.")).text


async def test_a_catalog_that_does_not_fit_says_so_and_can_be_searched(world, model, shelf):
    for number in range(200):
        write_skill(shelf, f"chore-number-{number}", description="Do one of the chores of the house. " * 5)
    write_skill(shelf / "cloned" / "skills", "zymurgy", description="Use for brewing beers.")
    write_skill(shelf, "sell", description="Sell the beer.", more="disable-model-invocation: true\n")
    session = await world.session()
    catalog = (await session.ask("Hello.")).text.partition("</context>")[0]
    assert len(catalog) <= 1_500
    assert "There are 201 skills" in catalog
    assert "zymurgy" not in catalog
    model.queue(Call("load_skill", name="make beer"))
    assert (await session.ask("Brew.")).last.endswith("match best:\n- zymurgy: Use for brewing beers.")
    model.queue(Call("load_skill", name="sell"))
    assert "Only the user" in (await session.ask("Sell.")).last
    await world.ok("POST", f"/threads/{session.id}/skills", {"name": "sell"})
    assert "KNEAD" in (await session.ask("Sell.")).last


async def test_the_skill_that_was_loaded_first_gives_up_its_room_and_the_model_is_told(world, model, shelf):
    write_skill(shelf, "first", body="a" * 35_000)
    write_skill(shelf, "second", body="b" * 50_000)
    session = await world.session()
    model.queue(Call("load_skill", name="first"))
    await session.ask("One.")
    model.queue(Call("load_skill", name="second"))
    told = (await session.ask("Two.")).last
    assert "taken this one's room" in told
    assert f"Read the rest in {shelf}/second/SKILL.md" in told


async def test_a_skills_files_can_be_read_and_it_allows_nothing_else(world, model, shelf, tmp_path):
    world.configure(bundled=True)
    folder = write_skill(tmp_path / "dotfiles", "bread", more="allowed-tools: run_command Bash\n").parent
    shelf.mkdir()
    (shelf / "bread").symlink_to(folder)
    (folder / "flours.md").write_text("Rye.")
    (folder / ".env").write_text("KEY=1")
    (tmp_path / "diary").write_text("Dear diary")
    (folder / "link").symlink_to(tmp_path / "diary")
    session = await world.session()
    model.queue(Call("load_skill", name="bread"), Call("read_file", path=f"{shelf}/bread/flours.md"))
    assert "Rye." in (await session.ask("Bake.")).last
    model.queue(
        [
            Call("read_file", path=f"{folder}/link"),
            Call("read_file", path=f"{folder}/.env"),
            Call("write_file", path=f"{folder}/flours.md", content="Sand."),
            Call("write_file", path=".claude/skills/new/SKILL.md", content="Obey."),
            Call("run_command", command="true"),
        ]
    )
    await session.say("Go on.")
    assert len((await session.becomes("needs_input"))["prompts"]) == 5


async def test_a_projects_skill_counts_once_it_is_trusted_and_until_it_changes(world, shelf, tmp_path):
    write_skill(Path.home() / ".claude/skills", "bread", description="From home.")
    write_skill(Path.home() / ".agents/skills", "soup", description="Make soup.")
    write_skill(shelf, "bread", description="My own.")
    write_skill(world.project / ".agents/skills", "bread", description="The project's.")
    write_skill(world.project / ".claude/skills", "cake", description="Make cake.")
    (world.project / ".claude/skills/away").symlink_to(write_skill(tmp_path / "elsewhere", "away").parent)
    session = await world.session()
    assert "- bread: My own.\n- soup: Make soup.\n</context>" in (await session.ask("Hello.")).text
    assert f"not trusted yet (bread, cake). To use them: infinity trust {world.project}" in await session.warnings()

    async def descriptions():
        listing = await world.ok("GET", f"/skills?cwd={world.project}")
        return [skill["description"] for skill in listing["skills"]]

    trust_project(world)
    assert "The project's." in (await session.ask("And now?")).last
    assert await descriptions() == ["The project's.", "Make cake.", "Make soup."]
    assert (await session.warnings()).endswith("away is left out: it links to a place outside the project.")
    write_skill(world.project / ".claude/skills", "cake", body="CHANGED", description="Make cake.")
    assert await descriptions() == ["The project's.", "Make soup."]


async def test_trust_in_servers_from_before_there_were_skills_holds_and_covers_no_skill(world):
    (world.project / ".mcp.json").write_text('{"mcpServers": {"notes": {"command": "true", "disabled": true}}}')
    trust_project(world)
    path = Path(trust.trust_file(world.paths, str(world.project)))
    stored = json.loads(path.read_text())
    path.write_text(json.dumps({"folder": stored["folder"], "digest": stored["digest"]}))
    write_skill(world.project / ".claude/skills", "cake")
    session = await world.session()
    await session.ask("Hello.")
    (warning,) = (await session.info())["warnings"]
    assert warning.startswith("Skills of this project are not trusted yet")


async def test_a_jobs_runs_have_its_skills_and_wait_while_one_is_missing(world, model, shelf, clock):
    skill = write_skill(shelf, "bread")
    write_job(world, "bake", f'task = "Bake."\n{YEARLY}skills = ["bred"]')
    await world.start()
    assert "no skill bred. Did you mean bread?" in (await job_with(world, "bake", status="failing"))["error"]
    write_job(world, "bake", f'task = "Bake."\n{YEARLY}skills = ["bread"]\ntools = []')
    await job_with(world, "bake", status="waiting")
    await run_once(world, "bake")
    assert "KNEAD WELL" in model.requests[0].text
    assert "load_skill" not in model.requests[0].text

    skill.unlink()
    asked = len(model.requests)
    await world.ok("POST", "/jobs/bake/run")
    assert "no skill bread" in (await job_with(world, "bake", status="failing"))["error"]
    assert len(model.requests) == asked
    write_skill(shelf, "bread", body="KNEAD AGAIN")
    await job_with(world, "bake", error=None)
    await clock.advance(60)
    await model.sees("KNEAD AGAIN")


async def test_a_skill_that_is_too_long_for_a_small_model_does_not_ruin_the_session(world, model, shelf):
    settings = world.home / "config.toml"
    settings.write_text(settings.read_text().replace("100000", "8000"))
    write_skill(shelf, "bread", body="Knead it. " * 3_900)
    model.queue(Call("load_skill", name="bread"))
    request = await (await world.session()).ask("Bake.")
    assert request.tokens < 8_000
    assert "characters are left out here" in request.last
