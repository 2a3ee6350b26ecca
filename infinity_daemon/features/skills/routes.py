"""The routes that list skills, and that load one for the user."""

from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import NotFound
from infinity_daemon.features.skills.catalog import unknown_skill
from infinity_daemon.features.skills.loading import load
from infinity_daemon.features.skills.skill import Skill
from infinity_daemon.features.skills.source import SkillSource
from infinity_daemon.net.routes import Done, route
from infinity_daemon.system.base import System
from infinity_daemon.system.finding import existing_folder, find_thread


class SkillsQuery(Frozen):
    cwd: str | None = None


class SkillChoice(Frozen):
    name: str


class ListedSkill(Frozen):
    name: str
    description: str
    file: str


class SkillList(Frozen):
    skills: list[ListedSkill]
    shadowed: list[ListedSkill]
    problems: list[str]


class SkillRoutes:
    def __init__(self, system: System, source: SkillSource) -> None:
        self._system = system
        self._source = source

    @route("GET /v1/skills")
    async def list_skills(self, query: SkillsQuery) -> SkillList:
        skill_set = await self._source.in_folder(existing_folder(query.cwd) if query.cwd else None)
        return SkillList(
            skills=[_listed(skill_set.skills[name]) for name in sorted(skill_set.skills)],
            shadowed=[_listed(skill) for skill in skill_set.shadowed],
            problems=list(skill_set.problems),
        )

    @route("POST /v1/threads/{id}/skills")
    async def load_skill(self, id: str, body: SkillChoice) -> Done:
        thread = await find_thread(self._system, id)
        skill_set = await self._source.of_session(await thread.session())
        skill = skill_set.find(body.name)
        if skill is None:
            raise NotFound(unknown_skill(body.name, skill_set))
        await load(self._system, thread, skill)
        return Done()


def _listed(skill: Skill) -> ListedSkill:
    return ListedSkill(name=skill.name, description=skill.description, file=skill.file)
