"""`copy_folder`: a child's private copy of its parent's files as they are now, in which git works. It blocks."""

import os
import shutil
import stat
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.changes.ignoring import is_cache_folder, is_dependency_folder
from infinity_daemon.workspace.policy import within
from infinity_daemon.workspace.programs import find_program

MAX_BYTES = 2 * 2**30
MAX_FILES = 150_000
GIT_SECONDS = 120


def copy_folder(source: str, destination: str, hidden: Collection[str]) -> list[str]:
    """Make the copy, and return the folders of installed packages, which it only links to. Raises ToolError."""
    remove_tree(destination)  # A crash may have left a part of it.
    os.makedirs(destination)
    copier = _Copier(source, hidden)
    try:
        copier.copy(source, destination)
        has_git = _make_git_work(source, destination)
    except OSError as error:
        raise ToolError(f"{error.filename or source}: {error.strerror}.") from None
    if has_git and copier.linked:
        # A pattern such as `node_modules/` matches no link.
        exclude = Path(destination, ".git/info/exclude")
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("a", errors="surrogateescape") as file:
            file.writelines(f"\n/{path}" for path in copier.linked)
    return copier.linked


class _Copier:
    def __init__(self, root: str, hidden: Collection[str]) -> None:
        self.linked: list[str] = []
        self._root = root
        self._hidden = hidden
        self._bytes = 0
        self._files = 0

    def copy(self, root: str, destination: str) -> None:
        folders = [(root, destination)]
        while folders:
            source, target = folders.pop()
            with os.scandir(source) as entries:
                for entry in entries:
                    path = os.path.join(target, entry.name)
                    with suppress(FileNotFoundError):  # It has just gone.
                        if entry.path not in self._hidden and self._copy_entry(entry, path):
                            folders.append((entry.path, path))

    def _copy_entry(self, entry: os.DirEntry[str], path: str) -> bool:
        """Copy one entry, and return whether it is a folder whose content is to follow."""
        if entry.is_symlink():
            os.symlink(self._link_target(entry.path), path)
        elif entry.is_file():
            self._count(entry.stat().st_size)
            # A .git that is a file leads to the parent's own index and branch.
            if entry.name != ".git" or self._is_own_git_link(entry.path):
                shutil.copy2(entry.path, path)
        elif not entry.is_dir() or _is_git_part(entry.path, "worktrees"):
            return False
        elif _is_git_part(entry.path, "objects"):
            Path(path, "info").mkdir(parents=True)
            Path(path, "info/alternates").write_bytes(os.fsencode(entry.path) + b"\n")
        elif is_dependency_folder(entry.path):
            os.symlink(entry.path, path)
            self.linked.append(os.path.relpath(entry.path, self._root))
        elif not is_cache_folder(entry.path):
            os.mkdir(path, stat.S_IMODE(entry.stat().st_mode) | 0o700)
            return True
        return False

    def _link_target(self, link: str) -> str:
        """Return a target that stays in the copy if it stayed in the folder, and otherwise leads where it did."""
        target = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
        if not within(target, self._root):
            return target
        return os.path.relpath(target, os.path.dirname(link)) if os.path.isabs(os.readlink(link)) else os.readlink(link)

    def _is_own_git_link(self, path: str) -> bool:
        """Return whether a .git file names a folder that is copied too, as a submodule's does."""
        target = os.fsdecode(Path(path).read_bytes()).removeprefix("gitdir:").strip()
        whole = os.path.normpath(os.path.join(os.path.dirname(path), target))
        return not os.path.isabs(target) and within(whole, self._root)

    def _count(self, size: int) -> None:
        self._files += 1
        self._bytes += size
        if self._files > MAX_FILES or self._bytes > MAX_BYTES:
            raise ToolError(f"The folder has over {MAX_FILES:,} files or {MAX_BYTES // 2**30} GiB.")


def _is_git_part(path: str, name: str) -> bool:
    parent = os.path.dirname(path)
    return path == f"{parent}/{name}" and "/.git/" in path and os.path.isfile(f"{parent}/HEAD")


def _make_git_work(source: str, destination: str) -> bool:
    """Give the copy of a worktree, or of a part of a repository, a repository of its own. Return whether it has one."""
    if os.path.isdir(f"{destination}/.git"):
        return True
    git = find_program("git")
    if git is None or not any((folder / ".git").exists() for folder in (Path(source), *Path(source).parents)):
        return False
    # With none of the user's settings, no hook, filter or signing program runs.
    environment = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    commit = ["-c", "user.name=infinity", "-c", "user.email=", "commit", "--allow-empty", "-m", "The parent's files"]
    for arguments in (["init"], ["add", "--all"], commit):
        try:
            subprocess.run(
                [git, *arguments],
                cwd=destination,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=GIT_SECONDS,
                check=True,
            )
        except subprocess.SubprocessError as error:
            raise ToolError(f"git could not make a repository in it: {error}") from None
    return True


def remove_tree(path: str) -> None:
    """Remove a folder of ours, in which a command may have left folders that are read-only."""
    for parent, names, _ in os.walk(path):
        for folder in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
    shutil.rmtree(path, ignore_errors=True)
