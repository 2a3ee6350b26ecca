"""`Mounts`: what a sandboxed command finds at each path, and the options that tell bubblewrap so."""

import os
from collections.abc import Callable, Iterable
from enum import Enum, auto
from pathlib import PurePath

from infinity_daemon.workspace.access import OPEN_AS_HANDLE, open_parent


class Access(Enum):
    WRITABLE = auto()
    READ_ONLY = auto()
    HIDDEN = auto()
    """An empty file or folder that cannot be written takes its place."""
    SCRATCH = auto()
    """An empty folder that lasts as long as the command takes its place."""


class Mounts:
    """The access to real paths. Each holds for all below it that has none of its own, and the rest is read-only."""

    def __init__(self) -> None:
        self._access = {"/": Access.READ_ONLY}
        self._link_targets: dict[str, str] = {}

    def set(self, paths: Iterable[str], access: Access) -> None:
        self._access.update(dict.fromkeys(paths, access))

    def is_visible(self, path: str) -> bool:
        while path not in self._access:
            path = os.path.dirname(path)
        return self._access[path] in (Access.WRITABLE, Access.READ_ONLY)

    def hide(self, paths: Iterable[str]) -> None:
        """Hide those of these paths that exist and can be seen."""
        for path in sorted(paths):
            if self.is_visible(path) and os.path.exists(path):
                self._access[path] = Access.HIDDEN

    def show(self, paths: Iterable[str]) -> None:
        """Let those of these paths that exist be read, also through links that are out of sight."""
        for path in sorted(filter(os.path.exists, paths)):
            real_path = os.path.realpath(path)
            if not self.is_visible(real_path) and self._access.get(real_path) != Access.SCRATCH:
                self._access[real_path] = Access.READ_ONLY
            self._keep_link_on_the_way(path)

    def _keep_link_on_the_way(self, path: str) -> None:
        reached = "/"
        for name in PurePath(path).parts[1:]:
            step = os.path.join(reached, name)
            reached = os.path.realpath(step)
            if reached != step:
                self._link_targets[step] = reached

    def options(self, pass_on: Callable[[int], str]) -> list[str]:
        """Return bubblewrap's options. `pass_on` takes over a descriptor that they need, and returns its number."""
        options = []
        emptied = []
        for path, access in sorted(self._access.items()):  # A folder sorts before all that is in it.
            if path == "/" and access == Access.READ_ONLY:
                continue
            if access in (Access.WRITABLE, Access.READ_ONLY):
                # By descriptor, since another command could swap a path for a link before bubblewrap looks it up.
                with open_parent(path) as (parent, name):
                    descriptor = pass_on(os.open(name, OPEN_AS_HANDLE, dir_fd=parent))
                options += ["--bind-fd" if access == Access.WRITABLE else "--ro-bind-fd", descriptor, path]
            elif access == Access.SCRATCH:
                options += ["--tmpfs", path]
            elif os.path.isdir(path):
                options += ["--tmpfs", path]
                emptied.append(path)
            else:
                options += ["--ro-bind-data", pass_on(os.open(os.devnull, os.O_RDONLY)), path]
        for link, target in sorted(self._link_targets.items()):
            if not self.is_visible(link) and link not in self._access:
                options += ["--symlink", target, link]
        for path in emptied:  # Last, since the mount points in them had to be made first.
            options += ["--remount-ro", path]
        return options
