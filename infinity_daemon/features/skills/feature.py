"""`Skills`: shows each thread a catalog of skills, and keeps those that it has loaded in its view."""

import os
from collections.abc import Collection, Iterable, Sequence

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.errors import BadInput
from infinity_daemon.features.skills import loading
from infinity_daemon.features.skills.catalog import best_matches, entry_of, unknown_skill
from infinity_daemon.features.skills.library import SkillLibrary, TrustedSkills
from infinity_daemon.features.skills.routes import SkillRoutes
from infinity_daemon.features.skills.skill import SkillSet
from infinity_daemon.features.skills.source import SkillSource
from infinity_daemon.net.routes import Route, routes_of
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check, Feature, LocalFacts
from infinity_daemon.tools.base import ToolContext, ToolError
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.function import tool
from infinity_daemon.workspace.policy import within

CATALOG_TOPIC = "skills"
MOST_WARNINGS = 5


class Skills(Feature):
    """Offers the skills in some folders. Of two with one name, that of the earlier folder wins."""

    name = "skills"

    def __init__(self, system: System, *folders: str | os.PathLike[str], trusted: TrustedSkills | None = None) -> None:
        """A session's project is searched too only if there is `trusted`, to say which of its skills count."""
        self._system = system
        paths = [os.path.abspath(os.path.expanduser(folder)) for folder in folders]
        self._library = SkillLibrary(paths, trusted)
        self._source = SkillSource(system, self, self._library)
        self._tools = [self.load_skill]

    # What threads get

    async def read_local(self, folder: str) -> LocalFacts:
        return await self._source.read_local(folder)

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        skill_set = await self._source.of_session(session)
        # A run whose skill has gone waits for it. It would otherwise use its event up without its instructions.
        names = _names_for_job([name for job in config.jobs for name in job.skills], skill_set)
        if not skill_set.skills and not skill_set.problems:
            return config.with_topic(CATALOG_TOPIC, "")

        config = config.extended(self._tools if skill_set.catalog else (), warnings=_warnings_of(skill_set))
        may_load = self._tools[0] in config.tools  # A job's `tools` can leave it out.
        config = config.with_topic(CATALOG_TOPIC, skill_set.catalog if may_load else "")
        is_fresh_run = any(job.is_fresh for job in config.jobs)
        names += await loading.loaded_names(self._system, thread_id, is_fresh_run=is_fresh_run)
        for topic, text in loading.topics_for(names, skill_set).items():
            config = config.with_topic(topic, text)
        return config

    @tool(idempotent=True)
    async def load_skill(self, name: str, context: ToolContext) -> str:
        """Load a skill's instructions. An unknown name searches the skills."""
        thread = await self._system.thread(context.thread_id)
        skill_set = await self._source.of_session(await thread.session())
        skill = skill_set.find(name)
        if skill is None:
            matches = best_matches([skill for skill in skill_set.skills.values() if skill.is_for_model], name)
            if not matches:
                raise ToolError("No skill has that name or those words. Try other words, or go on without one.")
            raise ToolError("\n".join(["No skill has that name. These match best:", *map(entry_of, matches)]))
        if not skill.is_for_model:
            raise ToolError(f"Only the user can load this skill, with /{skill.name}.")
        await loading.load(self._system, thread, skill)
        return f'Loaded. Its instructions are in the context "{loading.topic_of(skill.name)}".'

    async def readable_paths(self, session_id: str) -> Collection[str]:
        root = await self._system.thread(session_id)
        skill_set = await self._source.of_session(await root.session())
        return [skill.folder for skill in skill_set.skills.values()]

    async def protected_paths(self, session_id: str) -> Collection[str]:
        """Return the shelves, and where their links lead. Whoever writes there steers later sessions."""
        root = await self._system.thread(session_id)
        session = await root.session()
        paths = self._library.shelf_paths(session.folder)
        for skill in (await self._source.of_session(session)).skills.values():
            paths.append(skill.file)
            # A whole project can be a skill, and must not have to ask for every file.
            if not within(session.folder or "/", skill.folder):
                paths.append(skill.folder)
        return paths

    # What people see

    async def problem_with_job(self, folder: str, names: Iterable[str]) -> str | None:
        """Say why a job in that folder cannot have these skills, if so."""
        try:
            _names_for_job(names, await self._source.in_folder(folder))
        except BadInput as error:
            return str(error)
        return None

    def routes(self) -> Sequence[Route]:
        return routes_of(SkillRoutes(self._system, self._source))

    async def checks(self, folder: str | None) -> Sequence[Check]:
        skill_set = await self._source.in_folder(folder)
        checks = [Check(name=self.name, ok=False, detail=problem) for problem in skill_set.problems]
        if skill_set.skills:
            checks.append(Check(name=self.name, ok=True, detail=f"{len(skill_set.skills):,} can be loaded."))
        return checks


def _names_for_job(names: Iterable[str], skill_set: SkillSet) -> list[str]:
    """Return the proper names of a job's skills. Raises BadInput unless its runs can have them all."""
    skills = {}
    for name in names:
        skill = skill_set.find(name)
        if skill is None:
            raise BadInput(unknown_skill(name, skill_set))
        skills[skill.name] = skill
    if sum(len(skill.instructions) for skill in skills.values()) > loading.MOST_LOADED_CHARACTERS:
        raise BadInput(f"The job's skills have over {loading.MOST_LOADED_CHARACTERS:,} characters. Name fewer.")
    return list(skills)


def _warnings_of(skill_set: SkillSet) -> list[str]:
    warnings = list(skill_set.problems[:MOST_WARNINGS])
    if len(skill_set.problems) > MOST_WARNINGS:
        warnings.append("More skills are left out. `infinity skills` says why.")
    return warnings
