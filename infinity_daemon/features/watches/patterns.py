"""`Patterns`: which files and folders count for a watch, by its glob and its ignore rules."""

import re
from collections.abc import Sequence

from pathspec import GitIgnoreSpec

from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.gitignore import MAX_STARS, compile_patterns, usable_patterns

IGNORED_FOLDERS = ".git/ .hg/ .svn/ .infinity/ node_modules/ .venv/ __pycache__/ .*_cache/ .tox/"
IGNORED_FILES = "*.swp *.swx *~ .#* ~$* .~lock.* *.tmp *.part *.crdownload *.download .DS_Store"
IGNORED_BY_DEFAULT = (*IGNORED_FOLDERS.split(), *IGNORED_FILES.split())


class Patterns:
    """The rules of one watch. All names are relative to the watched folder.

    The watch's own `ignore` always holds. The default rules and `.gitignore` give way to a glob that asks for what
    they leave out, such as `*.part` or `dist/*.js`.
    """

    def __init__(self, glob: str | None, ignore: Sequence[str], gitignore: Sequence[str]) -> None:
        """Raises ToolError if the glob can match nothing."""
        default_rules = list(IGNORED_BY_DEFAULT)
        git_rules = usable_patterns(gitignore)
        git_rules_for_files = git_rules
        self._wanted: GitIgnoreSpec | None = None
        if glob:
            globs = _alternatives(glob.removeprefix("./"))
            if usable_patterns(globs) != globs or not all(
                pattern.include for pattern in compile_patterns(globs).patterns
            ):
                raise ToolError(f"That glob is invalid, or has over {MAX_STARS} runs of stars. Give a simpler one.")
            self._wanted = compile_patterns(globs)
            examples = [_example_of(one) for one in globs]
            default_rules = _sparing(default_rules, examples)
            git_rules = _sparing(git_rules, examples)
            git_rules_for_files = []
        own_rules = usable_patterns(ignore)
        self._ignored_files = compile_patterns([*default_rules, *git_rules_for_files, *own_rules])
        self._ignored_folders = compile_patterns([*default_rules, *git_rules, *own_rules])

    def wants_file(self, name: str) -> bool:
        if self._wanted is not None and not self._wanted.match_file(name):
            return False
        return not self._ignored_files.match_file(name)

    def wants_folder(self, name: str) -> bool:
        return not self._ignored_folders.match_file(f"{name}/")


def _alternatives(glob: str) -> list[str]:
    """Spell out one pair of braces, as in `*.{pdf,png}`, which git's patterns would take as plain text."""
    braces = re.fullmatch(r"([^{}]*)\{([^{}]*,[^{}]*)\}([^{}]*)", glob)
    if braces is None:
        return [glob]
    before, choices, after = braces.groups()
    return [before + choice + after for choice in choices.split(",")]


def _example_of(glob: str) -> str:
    """Return a plain name that the glob matches: `x.part` for `*.part`."""
    name = re.sub(r"\[([^!^\]])[^\]]*\]", r"\1", glob)
    return re.sub(r"\*+|\?", "x", name).lstrip("/")


def _sparing(rules: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the rules that ignore none of these names."""
    return [rule for rule in rules if not any(map(compile_patterns([rule]).match_file, names))]
