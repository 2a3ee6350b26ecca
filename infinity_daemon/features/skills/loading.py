"""The skills that a thread has loaded. Their names are in its metadata, and their instructions are topics."""

from collections.abc import Sequence

from infinity_daemon.core.ids import lineage
from infinity_daemon.features.skills.skill import Skill, SkillSet
from infinity_daemon.system.base import System
from infinity_daemon.system.handle import ThreadHandle

KEY_PREFIX = "skill:"
"""Each skill has a key of its own, so that calls which run at once lose none. Its value is when it was loaded."""
MOST_LOADED = 20
MOST_LOADED_CHARACTERS = 60_000


async def load(system: System, thread: ThreadHandle, skill: Skill) -> None:
    await thread.set_metadata(**{KEY_PREFIX + skill.name: system.clock.now()})


async def loaded_names(system: System, thread_id: str, *, is_fresh_run: bool) -> list[str]:
    """Return the names that a thread and those above it have loaded, latest first."""
    thread_ids = lineage(thread_id)
    if is_fresh_run:
        thread_ids = thread_ids[1:]  # It starts without the conversation, and so without that one's skills.
    loaded_at: dict[str, float] = {}
    for id in thread_ids:
        thread = await system.thread(id)
        for key, value in (await thread.metadata()).items():
            if key.startswith(KEY_PREFIX) and isinstance(value, int | float):
                loaded_at[key.removeprefix(KEY_PREFIX)] = value
    oldest_first = sorted(loaded_at, key=loaded_at.__getitem__)
    return oldest_first[::-1][:MOST_LOADED]


def topic_of(name: str) -> str:
    return f"skill {name}"


def topics_for(names: Sequence[str], skill_set: SkillSet) -> dict[str, str]:
    """Return a topic for each name. The first get the room, and one whose skill has gone is empty."""
    topics = {}
    room = MOST_LOADED_CHARACTERS
    for name in dict.fromkeys(names):
        skill = skill_set.skills.get(name)
        if skill is None:
            text = ""
        elif len(skill.instructions) > room:
            text = f"Other skills have taken this one's room. If you need it, load it again or read {skill.file}."
        else:
            room -= len(skill.instructions)
            text = (
                f"Follow this skill where it applies, and for a message that starts with /{name}. "
                f"Its relative paths start from {skill.folder}.\n\n{skill.instructions}"
            )
        topics[topic_of(name)] = text
    return topics
