"""`scripts_named_by`: the files that a check's command runs, which an agent must then ask to change.

Only a program knows which of its arguments it runs. So every file counts, unless it is plainly data. A wrong guess
costs a question, but the data that a job is there to watch and to update should cost none.
"""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, islice

from infinity_daemon.tools.shell import read_line
from infinity_daemon.workspace.command_files import files_meant_by

MAX_GLOB_MATCHES = 200
MAX_START_FOLDERS = 8
MAX_QUOTING_DEPTH = 3
RECIPE_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile",),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
"""The files that a program runs without being told their names."""

_READER = re.compile(
    r"""
    \[ | cat | cd | cksum | cmp | curl | cut | date | df | diff | du | echo | [ef]?grep | find | git | head | jq | ls
    | md5sum | printf | rg | sha\d*sum | sort | stat | tail | test | tr | true | uniq | wc
    """,
    re.VERBOSE,
)
_INTERPRETER = re.compile(r"(ba|da|k|z)?sh|source|\.|python[\d.]*|node|perl|php|ruby")
_DATA_FILE = re.compile(r".*\.(csv|db|html?|jsonl?|log|md|pdf|sqlite3?|tsv|txt|xlsx?|xml)", re.IGNORECASE | re.DOTALL)
_BEFORE_PROGRAM = re.compile(r"\w+=.*|[!{}]|if|then|elif|else|fi|while|until|do|done|exec|time", re.DOTALL)
_HOLDS_COMMAND = re.compile(r"[\s();<>|&`]")


def scripts_named_by(command: str, folder: str) -> list[str]:
    """Return their paths, whether or not they exist yet. A `*` stands for any name. This blocks."""
    commands = list(_simple_commands(command, MAX_QUOTING_DEPTH))
    if all(map(_only_reads, commands)):  # Otherwise even what is only read may be run, as in `cat x.sh | sh`.
        return []
    start_folders = [folder]
    paths: set[str] = set()
    for words in commands:
        match _from_program(words):
            case ["cd" | "pushd", *_, target] if len(start_folders) < MAX_START_FOLDERS:
                start_folders.append(os.path.join(start_folders[-1], _expand(target)))
            case _:
                for start_folder in start_folders:  # A `cd` may fail, or hold only within its brackets.
                    paths.update(_files_run_by(words, start_folder))
    files = {path for path in map(os.path.normpath, paths) if not os.path.isdir(path)}
    script_folders = {os.path.dirname(path) for path in files if _is_python(path)}
    if any(_runs_python_from_here(words) for words in commands):
        script_folders.update(map(os.path.normpath, start_folders))
    return sorted(files.union(*map(_modules_in, script_folders)))


def _modules_in(folder: str) -> list[str]:
    """Return patterns for what Python finds in a script's folder ahead of all else, even of its own library."""
    return [f"{folder}/*.py", f"{folder}/*/__init__.py"]


def _is_python(path: str) -> bool:
    if path.endswith(".py"):
        return True
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(re.match(rb"#!.*python", file.readline(200)))
    return False


def _runs_python_from_here(words: list[str]) -> bool:
    command = _from_program(words)
    return any("python" in os.path.basename(word) for word in command) and bool({"-c", "-m", "-"}.intersection(command))


def _simple_commands(line: str, depth: int) -> Iterator[list[str]]:
    """Yield the words of each command in a line's lists, pipelines and substitutions, less where its output goes."""
    for command in read_line(line.replace("\0", "")).commands:
        inputs = [target for operator, target in command.redirections if ">" not in operator]
        words = [word.text for word in [*command.words, *inputs]]
        yield words
        if depth and not _only_reads(words):
            for word in filter(_HOLDS_COMMAND.search, words):
                yield from _simple_commands(word, depth - 1)  # As in `sh -c "./x.sh now"`.


def _from_program(words: list[str]) -> list[str]:
    """Return a command's program and arguments, without the assignments and keywords before them."""
    return list(dropwhile(_BEFORE_PROGRAM.fullmatch, words))


def _only_reads(words: list[str]) -> bool:
    command = _from_program(words)
    if not command:
        return True
    return bool(_READER.fullmatch(command[0])) and not any(word.startswith("-exec") for word in command)


def _files_run_by(words: list[str], start_folder: str) -> Iterator[str]:
    surely_run = _surely_run(words)
    for word in words:
        for recipe_file in RECIPE_FILES.get(word, ()):
            yield os.path.join(start_folder, recipe_file)
        name = _expand(word.rpartition("=")[2])
        if not name or "://" in word or (_DATA_FILE.fullmatch(name) and word not in surely_run):
            continue
        yield from files_meant_by(name, start_folder)
        if "/" in name and word in surely_run:
            yield os.path.join(start_folder, name)
        for match in islice(glob.iglob(name, root_dir=start_folder), MAX_GLOB_MATCHES):
            yield os.path.join(start_folder, match)


def _surely_run(words: list[str]) -> list[str]:
    """Return the words that are run whatever they are called: the program, and an interpreter's script."""
    operands = [word for word in _from_program(words) if not word.startswith("-")]
    if operands and _INTERPRETER.fullmatch(os.path.basename(operands[0])):
        return operands[:2]
    return operands[:1]


def _expand(word: str) -> str:
    """Return a word with `~` and the variables for the home and the working folder filled in."""
    word = re.sub(r"^\$(?:HOME\b|\{HOME\})", "~", word)
    word = re.sub(r"^\$(?:PWD\b|\{PWD\})", ".", word)
    return os.path.expanduser(word)
