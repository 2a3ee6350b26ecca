"""`SkillSource`: gives each node the skills of a session, which only the node with its folder can read.

Skills are too large to be local facts, which are compared in each round. So those only name a version, and the skills
themselves go to the other nodes as a stored value, once for each change.
"""

import hashlib
import json

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.features.skills.library import KEPT_FOLDERS, SkillLibrary
from infinity_daemon.features.skills.skill import SkillSet
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Feature, LocalFacts
from infinity_daemon.tools.blocking import run_in_thread

NO_SKILLS = SkillSet()


class SkillSource:
    def __init__(self, system: System, feature: Feature, library: SkillLibrary) -> None:
        self._system = system
        self._feature = feature
        self._library = library
        self._known: dict[str, tuple[str, SkillSet]] = {}
        """The latest version and its skills, by the key of their stored value."""

    async def in_folder(self, folder: str | None) -> SkillSet:
        """Return the skills for a folder of this machine, or with None the user's own."""
        edition = await run_in_thread(lambda: self._library.read(folder))
        return edition.skill_set

    async def of_session(self, session: SessionInfo) -> SkillSet:
        if session.folder is None:
            return await self.in_folder(None)
        facts = await self._system.local_facts(self._feature, session)
        if not facts:
            return NO_SKILLS
        version, skill_set = self._known.get(facts["key"], ("", NO_SKILLS))
        if version != facts["version"] and (stored := await self._system.values("skills").get(facts["key"])):
            skill_set = SkillSet.model_validate_json(stored)
            self._remember(facts["key"], facts["version"], skill_set)
        return skill_set

    async def read_local(self, folder: str) -> LocalFacts:
        # Off the event loop, since the folder may lie on a mount that hangs.
        edition = await run_in_thread(lambda: self._library.read(folder, may_lag=True))
        skill_set = edition.skill_set
        if not skill_set.skills and not skill_set.problems:
            return {}
        key = hashlib.sha256(json.dumps([self._system.node, edition.project]).encode()).hexdigest()[:32]
        known_version, _ = self._known.get(key, ("", NO_SKILLS))
        if known_version != edition.version:
            if self._system.node is not None:
                await self._system.values("skills").set(key, skill_set.model_dump_json().encode())
            self._remember(key, edition.version, skill_set)
        return {"key": key, "version": edition.version}

    def _remember(self, key: str, version: str, skill_set: SkillSet) -> None:
        if len(self._known) > KEPT_FOLDERS:
            self._known.clear()
        self._known[key] = (version, skill_set)
