"""`prefixes_of`: the patterns that a user is offered for a shell line, such as `pytest *` and `git status *`."""

import re

from infinity_daemon.tools.programs import CHANGE_THE_SHELL, DESTROY_OR_SEND, RUN_ARGUMENTS, program_name
from infinity_daemon.tools.shell import plain_commands

_NAME = re.compile(r"[\w./][\w./:@+-]{0,79}", re.ASCII)
_SUBCOMMAND = re.compile(r"[a-z][\w:-]{0,39}", re.ASCII)

_WITHOUT_SUBCOMMANDS = re.compile(
    r"""
    pytest | jest | vitest | mocha | rspec | phpunit | mypy | pyright | tsc | eslint | prettier | black | flake | pylint
    | basename | cat | cd | cmp | cut | date | df | dirname | du | echo | file | head | jq | ls
    | mkdir | nl | pdftotext | ps | pwd | realpath | seq | sleep | stat | tail | touch | tr | tree | wc | which
    """,
    re.VERBOSE,
)
_READ_WHOLE_FOLDERS = ("grep", "egrep", "fgrep", "rg", "ag", "ack", "diff")
"""A rule for one of these would also let it read the keys that lie in a project, which the tool `grep` leaves out."""
_WITH_SUBCOMMANDS = re.compile(
    r"""
    git | hg | jj | svn | gh | glab | npm | pnpm | yarn | bun | uv | pip | poetry | pdm | hatch | pipenv | pixi
    | conda | mamba | micromamba | cargo | rustup | go | gem | bundle | rake | rails | composer | mix | dotnet | mvnw?
    | gradlew? | bazel | nix | mise | asdf | docker | docker-compose | podman | kubectl | helm | terraform | tofu
    | aws | gcloud | az | systemctl | launchctl | apt | apt-get | dnf | yum | pacman | brew | snap | flatpak
    """,
    re.VERBOSE,
)
"""Some of their subcommands run or destroy anything, so only one that is known to be mild is offered."""
_MILD_SUBCOMMAND = re.compile(
    r"""
    status | log | logs | diff | show | blame | ls-files | rev-parse | describe | view | list | ls | ps | info
    | outdated | test | build | check | checks | clippy | vet | lint | fmt | format | doc | commit
    """,
    re.VERBOSE,
)
_HARSH_WORD = re.compile(
    r"""
    (.*[:_-])?
    (run | exec | eval | shell | rm | remove | delete | destroy | drop | purge | prune | wipe | reset | (dist)?clean
    | kill | uninstall | push | publish | deploy | release)
    ([:_.-].*)?
    """,
    re.VERBOSE,
)
_RUN_SCRIPTS = ("npm", "pnpm", "yarn")
_RUN_IN_ENVIRONMENT = (["uv", "run"], ["poetry", "run"], ["pdm", "run"], ["pipenv", "run"], ["bundle", "exec"])


def prefixes_of(line: str) -> list[str]:
    """Return a pattern for each part of a plain line that has a sensible one."""
    prefixes = [_prefix_of(command.arguments) for command in plain_commands(line)]
    return list(dict.fromkeys(" ".join([*prefix, "*"]) for prefix in prefixes if prefix))


def _prefix_of(arguments: list[str]) -> list[str]:
    """Return the words that say what a command does, or none if other arguments could make it do anything."""
    if not arguments or not _NAME.fullmatch(arguments[0]):
        return []
    name = program_name(arguments[0])
    if name in _READ_WHOLE_FOLDERS:
        return []
    subcommands = _subcommands_in(arguments)
    if [name, *subcommands[:1]] in _RUN_IN_ENVIRONMENT:
        inner = _prefix_of(arguments[2:]) if arguments[2:3] != arguments[:1] else []
        return arguments[:2] + inner if inner else []
    if name in _RUN_SCRIPTS and subcommands[:1] == ["run"]:
        return arguments[:3] if len(subcommands) > 1 and not _HARSH_WORD.fullmatch(subcommands[1]) else []
    if name in RUN_ARGUMENTS | CHANGE_THE_SHELL | DESTROY_OR_SEND:
        return []
    if _WITHOUT_SUBCOMMANDS.fullmatch(name) or [name, *subcommands[:1]] == ["git", "add"]:
        return arguments[: 2 if name == "git" else 1]
    if _WITH_SUBCOMMANDS.fullmatch(name):
        is_grouped = name in ("gh", "glab") or subcommands[:1] in (["compose"], ["pip"], ["stash"])  # `gh pr view`
        length = 2 if is_grouped else 1
        is_mild = len(subcommands) >= length and _MILD_SUBCOMMAND.fullmatch(subcommands[length - 1])
        return arguments[: length + 1] if is_mild else []
    if any(_HARSH_WORD.fullmatch(word) for word in [name, *subcommands]):
        return []
    return [arguments[0], *subcommands[:1]]


def _subcommands_in(arguments: list[str]) -> list[str]:
    """Return the words after the program that look like subcommands, which are at most two."""
    subcommands = []
    for word in arguments[1:3]:
        if not _SUBCOMMAND.fullmatch(word):
            break
        subcommands.append(word)
    return subcommands
