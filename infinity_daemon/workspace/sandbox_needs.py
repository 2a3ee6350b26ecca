"""What builds need outside their folder, and the sandbox therefore shows: toolchains, git's data and dependencies."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from infinity_daemon.workspace import sensitive
from infinity_daemon.workspace.policy import within

MAX_POINTER_BYTES = 2**16

TOOLCHAIN_PATHS = (
    # Git's settings
    "~/.gitconfig",
    "~/.gitconfig.local",
    "~/.gitignore",
    "~/.gitignore_global",
    "~/.config/git",
    "$GIT_CONFIG_GLOBAL",
    # Programs of any language, and version managers
    "~/.local/bin",
    "~/.local/include",
    "~/.local/lib",
    "~/.asdf",
    "~/.tool-versions",
    "~/.config/mise",
    "~/.local/share/mise",
    "~/.linuxbrew",
    "~/.nix-profile",
    "~/.pixi",
    # Python
    "$VIRTUAL_ENV",
    "$CONDA_PREFIX",
    "$PYENV_ROOT",
    "~/.pyenv",
    "~/.virtualenvs",
    "~/.conda/envs",
    "~/anaconda3",
    "~/miniconda3",
    "~/miniforge3",
    "~/micromamba",
    "~/.local/pipx",
    "~/.local/share/hatch",
    "~/.local/share/pdm",
    "~/.local/share/pipx",
    "~/.local/share/pypoetry",
    "~/.local/share/uv/python",
    "~/.local/share/uv/tools",
    "~/.local/share/virtualenvs",
    "~/.cache/pypoetry/virtualenvs",
    # JavaScript
    "$NVM_DIR",
    "~/.nvm",
    "~/.volta",
    "~/.bun",
    "~/.deno",
    "~/.yarn",
    "~/.local/share/fnm",
    "~/.local/share/pnpm",
    "~/.cache/node/corepack",
    "~/.cache/ms-playwright",
    # Rust and Go
    "$CARGO_HOME",
    "$RUSTUP_HOME",
    "~/.cargo",
    "~/.rustup",
    "$GOROOT",
    "$GOMODCACHE",
    "$GOPATH/pkg",
    "~/go/pkg",
    "~/.config/go",
    # Java
    "$JAVA_HOME",
    "$ANDROID_HOME",
    "~/.sdkman",
    "~/.jdks",
    "~/.gradle",
    "~/.m2/repository",
    "~/.m2/wrapper",
    # Others
    "~/.rbenv",
    "~/.rvm",
    "~/.gem",
    "~/.local/share/gem",
    "~/.dotnet",
    "~/.nuget/packages",
    "~/.ghcup",
    "~/.cabal/store",
    "~/.opam",
    "~/.elan",
    "~/.mix",
    "~/.pub-cache",
)


def toolchains(home: str) -> list[str]:
    """Return where toolchains may be, by the paths that programs use. Those may lead through links."""
    paths = list(sensitive.expand(TOOLCHAIN_PATHS))
    for folder in map(os.path.normpath, filter(os.path.isabs, os.get_exec_path())):
        paths.append(folder)
        # A `bin` beside a `lib` is part of an installation. `~/.local` is none, since it holds all programs' data.
        prefix, name = os.path.split(folder)
        if name == "bin" and os.path.isdir(f"{prefix}/lib") and os.path.basename(prefix) != ".local":
            paths.append(prefix)
    return [path for path in paths if not within(home, os.path.realpath(path))]


def repository_of(folder: str, home: str) -> str | None:
    """Return the top of the repository that a folder is in. One above it that holds the home folder does not count."""
    for top in map(str, (folder, *Path(folder).parents)):
        if top != folder and within(home, top):
            break
        if os.path.isfile(f"{top}/.git") or os.path.isfile(f"{top}/.git/HEAD"):
            return top
    return None


def git_data(repository: str) -> list[str]:
    """Return the real folders that git reads for a repository, a worktree or a copy that shares objects."""
    git_folders = _paths_named_in(f"{repository}/.git", repository) or [os.path.realpath(f"{repository}/.git")]
    git_folders += _paths_named_in(f"{git_folders[0]}/commondir", git_folders[0])
    object_folders = [f"{git_folders[-1]}/objects"]
    for objects in object_folders:  # The list grows, since a lender may have borrowed in turn.
        lenders = _paths_named_in(f"{objects}/info/alternates", objects)
        object_folders += [lender for lender in lenders if lender not in object_folders]
    return [
        *(path for path in git_folders if os.path.isfile(f"{path}/HEAD")),
        *(path for path in object_folders if path.endswith("/objects") and os.path.isfile(f"{path}/../HEAD")),
    ]


def _paths_named_in(file: str, relative_to: str) -> list[str]:
    if not os.path.isfile(file):
        return []
    try:
        with open(file, "rb") as pointer:
            lines = os.fsdecode(pointer.read(MAX_POINTER_BYTES)).splitlines()
    except OSError:
        return []
    names = [line.removeprefix("gitdir: ") for line in lines if line and "\0" not in line]
    return [os.path.realpath(os.path.join(relative_to, name)) for name in names]


def linked_dependencies(links: Iterable[str], folder: str, home: str) -> Iterator[str]:
    """Yield where these links point. A command can make one, so it counts only if it leads to packages."""
    for link in links:
        target = os.path.realpath(link)
        is_node_modules = os.path.basename(target) == "node_modules" and os.path.isdir(target)
        has_packages = is_node_modules or os.path.isfile(f"{target}/pyvenv.cfg")
        if not has_packages or within(target, folder) or within(home, target):
            continue
        yield target
        with suppress(OSError):  # It may point at another link, which must be there too.
            first_step = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
            if not within(first_step, folder) and os.path.realpath(first_step) == target:
                yield first_step
