"""`Skill`: one SKILL.md, as it has been read. `SkillSet`: all that a session has."""

import hashlib
import os
import re
import unicodedata

from infinity_daemon.core.values import Frozen, Text, clip
from infinity_daemon.errors import BadInput
from infinity_daemon.features.skills.front_matter import FrontMatter
from infinity_daemon.user_files.reading import read_text

LONGEST_NAME = 64
LONGEST_DESCRIPTION = 1_024
LONGEST_INSTRUCTIONS = 40_000


class Skill(Frozen):
    name: str
    description: Text
    file: Text
    """The path of its SKILL.md, as it was found."""
    folder: Text
    """The real path of its folder."""
    instructions: Text
    is_for_model: bool
    """False if only the user or a job may load it."""
    digest: str
    """The hash of its file's text and its name, which is what a user trusts. Any change to it would end all trust."""


class SkillSet(Frozen):
    skills: dict[str, Skill] = {}
    """The skills by name, with those that take precedence first."""
    shadowed: tuple[Skill, ...] = ()
    """The skills that give way to a different one of the same name."""
    catalog: str = ""
    """What a model is told of them."""
    problems: tuple[Text, ...] = ()
    """A sentence for each thing that is left out."""

    def find(self, name: str) -> Skill | None:
        """Return the skill that has this name, or else whose folder has it."""
        name = as_name(name)
        by_folder = (skill for skill in self.skills.values() if _name_of_folder(skill.file) == name)
        return self.skills.get(name) or next(by_folder, None)


def read_skill(path: str) -> Skill:
    """Read a SKILL.md. This blocks. Raises BadInput, with a sentence that names the file."""
    text = read_text(path)
    try:
        front_matter = FrontMatter(text)
        name = as_name(front_matter.get("name")) or _name_of_folder(path)
        description = front_matter.get("description")
        if not name:
            raise BadInput("it has no name. Add one of letters, digits and hyphens")
        if not description:
            raise BadInput("it has no description. Add one that says when to use the skill")
        is_for_model = front_matter.get("disable-model-invocation").lower() not in ("true", "yes")
    except BadInput as error:
        raise BadInput(f"{path} is left out: {error}.") from None
    instructions = front_matter.body
    if len(instructions) > LONGEST_INSTRUCTIONS:
        instructions = f"{instructions[:LONGEST_INSTRUCTIONS]}\n\n[This is cut short. Read the rest in {path}.]"
    return Skill(
        name=name,
        description=clip(description, LONGEST_DESCRIPTION),
        file=path,
        folder=os.path.realpath(os.path.dirname(path)),
        instructions=instructions,
        is_for_model=is_for_model,
        digest=hashlib.sha256(f"{name}\n{text}".encode()).hexdigest(),
    )


def as_name(text: str) -> str:
    """Return a text as a name that can be typed after a slash: "PDF Tools" becomes pdf-tools."""
    words = re.findall(r"\w+", unicodedata.normalize("NFC", text).lower())
    return "-".join(words)[:LONGEST_NAME].rstrip("-")


def _name_of_folder(path: str) -> str:
    return as_name(os.path.basename(os.path.dirname(path)))
