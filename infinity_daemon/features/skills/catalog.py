"""What a model is told of the skills that it could load: a short catalog, and the best matches for some words."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from infinity_daemon.core.values import clip
from infinity_daemon.features.skills.skill import LONGEST_DESCRIPTION, Skill, SkillSet

LONGEST_CATALOG = 1_450
DESCRIPTION_LENGTHS = (LONGEST_DESCRIPTION, 500, 350, 250, 200, 160, 130, 100, 80, 60, 45)
HEADING = "When a task fits one of these skills, call load_skill first."
HOW_TO_SEARCH = "To search all in full, give load_skill a few words as the name."
MOST_MATCHES = 5
LONGEST_QUERY = 200
STEM_LETTERS = 5
WEIGHT_OF_NAME = 3


def catalog_of(skills: Sequence[Skill]) -> str:
    """Return a catalog within its bound. The descriptions get shorter, then they go, and then the last names do."""
    if not skills:
        return ""
    for length in DESCRIPTION_LENGTHS:
        lines = [HEADING, *(entry_of(skill, length) for skill in skills)]
        if any(len(skill.description) > length for skill in skills):
            lines.append(f"Descriptions are cut. {HOW_TO_SEARCH}")
        text = "\n".join(lines)
        if len(text) <= LONGEST_CATALOG:
            return text
    ending = f"There are {len(skills):,} skills, too many to describe here. {HOW_TO_SEARCH}"
    names = ", ".join(skill.name for skill in skills)
    room = LONGEST_CATALOG - len(f"{HEADING}\n, and more\n{ending}")
    if len(names) > room:
        names = names[:room].rpartition(", ")[0] + ", and more"
    return f"{HEADING}\n{names}\n{ending}"


def entry_of(skill: Skill, description_length: int = LONGEST_DESCRIPTION) -> str:
    return f"- {skill.name}: {clip(skill.description, description_length)}"


def best_matches(skills: Sequence[Skill], query: str) -> list[Skill]:
    """Return the skills that best fit some words or a mistyped name. A word counts for more the fewer have it."""
    query = query[:LONGEST_QUERY].lower()
    by_name = {skill.name: skill for skill in skills}
    scores = dict.fromkeys(get_close_matches(query, by_name, n=2, cutoff=0.75), float(WEIGHT_OF_NAME))
    wanted = _stems(query)
    shared = {skill.name: wanted & _stems(f"{skill.name} {skill.description}") for skill in skills}
    skills_with_stem = Counter(stem for stems in shared.values() for stem in stems)
    for name, stems in shared.items():
        for stem in stems:
            weight = WEIGHT_OF_NAME if stem in _stems(name) else 1
            scores[name] = scores.get(name, 0) + weight / skills_with_stem[stem]
    best_first = sorted(scores, key=lambda name: -scores[name])
    return [by_name[name] for name in best_first[:MOST_MATCHES]]


def _stems(text: str) -> set[str]:
    """Return the starts of a text's words. Chinese and Japanese have no spaces, so each character counts as a word."""
    words = re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+", text.lower())
    return {word.removesuffix("s")[:STEM_LETTERS] for word in words}


def unknown_skill(name: str, skill_set: SkillSet) -> str:
    """Tell a person that there is no such skill, and what may be why."""
    text = f"There is no skill {clip(name, LONGEST_QUERY)}."
    related = [problem for problem in skill_set.problems if name in problem]
    if related:
        return f"{text} {related[0]}"
    hints = [f"Did you mean {close}?" for close in get_close_matches(name[:LONGEST_QUERY], skill_set.skills, n=1)]
    return " ".join([text, *hints, "`infinity skills` lists them."])
