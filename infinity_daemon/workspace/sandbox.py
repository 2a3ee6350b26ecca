"""`Sandbox`: the bubblewrap command line for one command, and the look at the folder that follows it."""

import glob
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from infinity_daemon.tools.base import ToolError, new_id
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace import sensitive
from infinity_daemon.workspace.access import OPEN_AS_HANDLE, open_parent
from infinity_daemon.workspace.policy import Boundary, as_glob, folded, within
from infinity_daemon.workspace.programs import (
    BUBBLEWRAP_DEVICES_AND_PROCESSES,
    BUBBLEWRAP_ISOLATION,
    find_program,
    program_folders,
    sandbox_works,
)

SCRATCH_FOLDERS = ("/run", "/var/run", "/tmp", "/var/tmp")
"""The folders where other programs keep their sockets. Each command gets empty ones."""


class Sandbox:
    """A context in which a program that is run after `command_prefix`, with `descriptors` open, is confined.

    A mount can guard only what exists. So a protected path that has appeared by the time of leaving is renamed to
    one that means nothing to any program, and a line is added to `notes`.
    """

    def __init__(self, boundary: Boundary, notes: list[str]) -> None:
        self.command_prefix: list[str] = []
        self.descriptors: list[int] = []
        self._notes = notes
        self._boundary = boundary
        self._private_inside: list[str] = []
        self._open_descriptors = ExitStack()
        # If the call is cancelled while `_prepare` runs, that goes on, and nobody is left to close what it opens.
        self._close_descriptors = weakref.finalize(self, self._open_descriptors.close)
        self._protected: list[str] = []
        """The paths that the command must not write, whether or not they exist."""
        self._found_before: dict[str, str | None] = {}

    async def __aenter__(self) -> Self:
        await call_without_blocking(self._prepare)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._close_descriptors()
        await call_without_blocking(self._set_aside_new_paths)

    def _prepare(self) -> None:
        if not sandbox_works():
            raise ToolError("The sandbox does not work here. The user must install bubblewrap, or turn it off.")
        self._private_inside = [path for path in self._boundary.private if within(path, self._folder)]
        self._protected = _list_protected_paths(self._boundary)
        self._found_before = self._find_protected_paths()
        try:
            self._build_command_prefix()
        except BaseException:
            self._close_descriptors()
            raise

    @property
    def _folder(self) -> str:
        return self._boundary.folder

    # Finding what to protect

    def _is_reachable(self, path: str) -> bool:
        """Return whether the command could write a path, were it not protected."""
        is_private = any(within(path, private) for private in self._private_inside)
        return within(path, self._folder) and not is_private

    def _find_protected_paths(self) -> dict[str, str | None]:
        """Return the protected paths that exist in the folder. Each maps to where it leads if it is a link."""
        found = set(self._search_for_protected_names())
        matches = [match for pattern in self._protected if "*" in pattern for match in glob.glob(as_glob(pattern))]
        for path in map(Path, [*self._protected, *matches]):
            found.add(os.path.realpath(path))
            # A link on the way is protected too, or the command could point it at a file of its own.
            for step in (path, *path.parents):
                if os.path.islink(step):
                    found.add(os.path.join(os.path.realpath(step.parent), step.name))
        link_targets = {path: os.path.realpath(path) for path in found if os.path.islink(path)}
        found.update(link_targets.values())
        return {path: link_targets.get(path) for path in found if self._is_reachable(path) and os.path.lexists(path)}

    def _search_for_protected_names(self) -> Iterator[str]:
        """Yield the paths with protected names, and the folders that cannot be searched for them."""
        folders = [self._folder]
        while folders:
            folder = folders.pop()
            try:
                os.stat(f"{folder}/.")  # Fails if it can be listed but not entered.
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if folded(entry.name) in sensitive.EXECUTABLE_NAMES:
                            yield entry.path
                        elif entry.is_dir(follow_symlinks=False) and self._is_reachable(entry.path):
                            folders.append(entry.path)
            except PermissionError:
                yield folder
            except OSError:
                continue  # Removed in the meantime, or too deep for any program to name.

    # The command line

    def _build_command_prefix(self) -> None:
        """Write out the mounts. A later one lies on top of an earlier one, so their order matters."""
        folder = self._folder
        scratch = {os.path.realpath(path) for path in SCRATCH_FOLDERS} - {folder}
        hidden = self._boundary.hidden - {"/proc"}  # The command gets a /proc of its own.
        covered = [path for path in scratch | hidden if os.path.exists(path)]
        covered_inside = _outermost(path for path in covered if within(path, folder))
        covered_outside = _outermost(path for path in covered if not within(path, folder))
        read_only = _outermost(path for path, link_target in self._found_before.items() if link_target is None)

        # There is no --die-with-parent, so that what the command leaves running can be named before it is ended.
        # The sandbox is in the command's process group, and ends with that.
        self.command_prefix = [str(find_program("bwrap")), *BUBBLEWRAP_ISOLATION]
        self._cover(covered_outside)
        folder_is_protected = any(within(folder, os.path.realpath(path)) for path in self._protected)
        self._mount(self._folders_to_pin(read_only, covered_inside), writable=not folder_is_protected)
        self._mount(read_only, writable=False)
        self._cover(covered_inside)
        for path in (*covered_outside, *covered_inside):
            if path not in scratch and os.path.isdir(path):
                self.command_prefix += ["--remount-ro", path]
        self.command_prefix += BUBBLEWRAP_DEVICES_AND_PROCESSES
        self.command_prefix += ["--setenv", "TMPDIR", "/tmp", "--chdir", folder, "--"]

    def _folders_to_pin(self, read_only: list[str], covered: list[str]) -> list[str]:
        """Return the session's folder, and those between it and a guarded path, outermost first.

        A mount point cannot be renamed. Without mounts of their own, these could be moved out of the way.
        """
        folders = {self._folder}
        for path in (*read_only, *covered):
            folders.update(str(parent) for parent in Path(path).parents)
        inside = [folder for folder in sorted(folders) if within(folder, self._folder)]
        return [folder for folder in inside if not any(within(folder, path) for path in read_only)]

    def _cover(self, paths: Iterable[str]) -> None:
        for path in paths:
            if os.path.isdir(path):
                self.command_prefix += ["--tmpfs", path]
            else:
                self.command_prefix += ["--ro-bind", os.devnull, path]

    def _mount(self, paths: Iterable[str], *, writable: bool) -> None:
        # By descriptor, since another command could swap a path for a link before bubblewrap looks it up.
        option = "--bind-fd" if writable else "--ro-bind-fd"
        for path in paths:
            with open_parent(path) as (parent, name):
                descriptor = os.open(name, OPEN_AS_HANDLE, dir_fd=parent)
            self._open_descriptors.callback(os.close, descriptor)
            self.descriptors.append(descriptor)
            self.command_prefix += [option, str(descriptor), path]

    # After the command

    def _set_aside_new_paths(self) -> None:
        for path, link_target in sorted(self._find_protected_paths().items()):
            is_new = (path, link_target) not in self._found_before.items()
            if is_new and path != self._folder:
                self._set_aside(path)

    def _set_aside(self, path: str) -> None:
        shown = os.path.relpath(path, self._folder)
        suffix = f".blocked-{new_id()[:6]}"
        try:
            with open_parent(path) as (parent, name):
                with suppress(OSError):  # The command may have made its folder read-only.
                    os.chmod(f"/proc/self/fd/{parent}", os.fstat(parent).st_mode | 0o700)
                os.rename(name, name + suffix, src_dir_fd=parent, dst_dir_fd=parent)
        except FileNotFoundError:
            return
        except OSError as error:
            self._notes.append(f"[{shown} appeared and cannot be renamed: {error.strerror}. Tell the user.]")
            return
        self._notes.append(f"[The sandbox may not create {shown}, so it is now {shown}{suffix}.]")


def _list_protected_paths(boundary: Boundary) -> list[str]:
    """Return the paths that need consent to be written, apart from those that are known by their names alone."""
    paths = [*boundary.executable, *sensitive.expand([*sensitive.EXECUTABLE_PATHS, *sensitive.SECRET_PATHS])]
    paths += [folder for folder in program_folders() if within(folder, boundary.folder)]
    home = os.path.realpath(os.path.expanduser("~"))
    if within(home, boundary.folder):
        with suppress(OSError):
            paths += [f"{home}/{name}" for name in os.listdir(home) if sensitive.is_home_settings_name(folded(name))]
    return paths


def _outermost(paths: Iterable[str]) -> list[str]:
    """Return the paths that do not lie within another of them."""
    kept: list[str] = []
    for path in sorted(paths):
        if not any(within(path, outer) for outer in kept):
            kept.append(path)
    return kept
