"""`SkillLibrary`: works out which skills a folder's sessions have, from the user's shelves and the project's."""

import hashlib
import shlex
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from infinity_daemon.core.values import clip
from infinity_daemon.features.skills.catalog import catalog_of
from infinity_daemon.features.skills.shelf import SHARED_SHELVES, Contents, Shelf, project_shelves
from infinity_daemon.features.skills.skill import Skill, SkillSet

KEPT_FOLDERS = 256
LONGEST_LIST_OF_NAMES = 100

TrustedSkills = Callable[[str], Collection[str]]
"""Returns the digests of the skills that the user trusts in a project's folder. It may block."""


class Edition(NamedTuple):
    """A set of skills, as it is at one moment."""

    skill_set: SkillSet
    version: str
    """A hash of all that is in it."""
    project: str | None
    """The project that has a part in it. None if it is all the user's own."""


class _Sources(NamedTuple):
    own: list[Contents]
    project: list[Contents]
    trusted: Collection[str]


class _Place:
    """A project's shelves, or no project's, and the edition that was last made for it."""

    def __init__(self, shelves: list[Shelf]) -> None:
        self.shelves = shelves
        self.latest: tuple[_Sources, Edition] | None = None


class SkillLibrary:
    def __init__(self, folders: Sequence[str], trusted: TrustedSkills | None) -> None:
        self._own_shelves = [Shelf(folder) for folder in folders]
        self._trusted = trusted
        self._place_of = lru_cache(KEPT_FOLDERS)(self._make_place)

    def shelf_paths(self, project: str | None) -> list[str]:
        """Return the folders in which skills are looked for. This touches no file."""
        paths = [shelf.path for shelf in self._own_shelves]
        if project and self._trusted:
            paths += [f"{project}/{name}" for name in SHARED_SHELVES]
        return paths

    def read(self, project: str | None, *, may_lag: bool = False) -> Edition:
        """Return the skills for a folder, as the same object until they change. This blocks."""
        project_contents = [shelf.read(may_lag=may_lag) for shelf in self._place_of(project).shelves]
        trusted: Collection[str] = ()
        if project and self._trusted and any(contents.skills or contents.problems for contents in project_contents):
            trusted = self._trusted(project)
        else:
            # Most projects have no skills, and share one edition.
            project = None
            project_contents = []
        sources = _Sources([shelf.read(may_lag=may_lag) for shelf in self._own_shelves], project_contents, trusted)
        place = self._place_of(project)
        latest = place.latest
        if latest is None or latest[0] != sources:
            skill_set = _merge(sources, project or "")
            version = hashlib.sha256(skill_set.model_dump_json().encode()).hexdigest()[:32]
            latest = place.latest = (sources, Edition(skill_set, version, project))
        return latest[1]

    def _make_place(self, project: str | None) -> _Place:
        if project is None or self._trusted is None:
            return _Place([])
        # In the home folder, the project's shelves are the user's own.
        own_paths = [shelf.path for shelf in self._own_shelves]
        return _Place([shelf for shelf in project_shelves(project) if shelf.path not in own_paths])


def _merge(sources: _Sources, project: str) -> SkillSet:
    """Put the shelves together. Of two skills with one name, the first wins, and a project's come first."""
    of_project = [skill for contents in sources.project for skill in contents.skills]
    usable = [skill for skill in of_project if skill.digest in sources.trusted]
    usable += [skill for contents in sources.own for skill in contents.skills]
    skills: dict[str, Skill] = {}
    shadowed = []
    for skill in usable:
        if skills.setdefault(skill.name, skill).digest != skill.digest:
            shadowed.append(skill)

    problems = []
    untrusted = dict.fromkeys(skill.name for skill in of_project if skill.digest not in sources.trusted)
    if untrusted:
        state = "are new or have changed since you trusted it" if sources.trusted else "are not trusted yet"
        names = clip(", ".join(untrusted), LONGEST_LIST_OF_NAMES)
        problems.append(f"Skills of this project {state} ({names}). To use them: infinity trust {shlex.quote(project)}")
    for contents in (*sources.project, *sources.own):
        problems += contents.problems
    catalog = catalog_of([skill for skill in skills.values() if skill.is_for_model])
    return SkillSet(skills=skills, shadowed=tuple(shadowed), catalog=catalog, problems=tuple(problems))
