"""`Sandbox`: the bubblewrap command line for one command, and the look at the folder that follows it.

A command sees the system, but an empty home folder. `sandbox_needs` says what is shown all the same, and
`sandbox_secrets` what is hidden among that.
"""

import glob
import os
import weakref
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from infinity_daemon.tools.base import ToolError, new_id
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace import sensitive
from infinity_daemon.workspace.access import open_parent
from infinity_daemon.workspace.policy import Boundary, as_glob, folded, within
from infinity_daemon.workspace.programs import (
    BUBBLEWRAP_DEVICES_AND_PROCESSES,
    BUBBLEWRAP_ISOLATION,
    find_program,
    program_folders,
    sandbox_works,
)
from infinity_daemon.workspace.sandbox_mounts import Access, Mounts
from infinity_daemon.workspace.sandbox_needs import git_data, linked_dependencies, repository_of, toolchains
from infinity_daemon.workspace.sandbox_secrets import bound_sockets, is_live_socket, keys_to_hide
from infinity_daemon.workspace.sandbox_survey import Findings, survey

SCRATCH_FOLDERS = ("/run", "/var/run", "/tmp", "/var/tmp")
"""The folders where other programs keep their sockets. Each command gets empty ones."""


class Sandbox:
    """A context in which a program that is run after `command_prefix`, with `descriptors` open, is confined.

    A mount can guard only what exists. So a protected path that has appeared by the time of leaving is renamed to
    one that means nothing to any program, and a line is added to `notes`. `readable` are real paths outside the folder
    that the command may read.
    """

    def __init__(self, boundary: Boundary, notes: list[str], readable: Collection[str] = ()) -> None:
        self.command_prefix: list[str] = []
        self.descriptors: list[int] = []
        self._notes = notes
        self._boundary = boundary
        self._readable = readable
        self._private_inside: list[str] = []
        self._repository: str | None = None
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
        self._repository = repository_of(self._folder, _home())
        findings = self._survey()
        self._found_before = self._find_protected_paths(findings)
        try:
            self._build_command_prefix(self._plan_mounts(findings))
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

    def _survey(self) -> Findings:
        """Search the folder, with the rest of its repository, since the command can read that."""
        private = {path for path in self._boundary.private if path == self._folder or not within(self._folder, path)}
        return survey((self._folder, self._repository or self._folder), left_out=private)

    def _find_protected_paths(self, findings: Findings) -> dict[str, str | None]:
        """Return the protected paths that exist in the folder. Each maps to where it leads if it is a link."""
        found = set(findings.protected)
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

    # The command line

    def _build_command_prefix(self, mounts: Mounts) -> None:
        # There is no --die-with-parent, so that what the command leaves running can be named before it is ended.
        # The sandbox is in the command's process group, and ends with that.
        self.command_prefix = [str(find_program("bwrap")), *BUBBLEWRAP_ISOLATION]
        self.command_prefix += mounts.options(self._pass_on)
        self.command_prefix += BUBBLEWRAP_DEVICES_AND_PROCESSES
        self.command_prefix += ["--setenv", "TMPDIR", "/tmp", "--chdir", self._folder, "--"]

    def _pass_on(self, descriptor: int) -> str:
        self._open_descriptors.callback(os.close, descriptor)
        self.descriptors.append(descriptor)
        return str(descriptor)

    def _plan_mounts(self, findings: Findings) -> Mounts:
        folder = self._folder
        scratch = {path for path in map(os.path.realpath, SCRATCH_FOLDERS) if os.path.isdir(path)} - {folder}
        hidden = self._list_hidden_paths(findings)
        covered_inside = _outermost(path for path in scratch | hidden if within(path, folder) and os.path.exists(path))
        read_only = _outermost(
            path
            for path, link_target in self._found_before.items()
            if link_target is None and not any(within(path, covered) for covered in covered_inside)
        )
        folder_is_protected = any(within(folder, os.path.realpath(path)) for path in self._protected)

        mounts = Mounts()
        self._empty_the_home_folder(mounts)
        mounts.set(scratch, Access.SCRATCH)
        pinned = self._folders_to_pin(read_only, covered_inside)
        mounts.set(pinned, Access.READ_ONLY if folder_is_protected else Access.WRITABLE)
        mounts.set(read_only, Access.READ_ONLY)
        mounts.hide(hidden)
        mounts.show(self._list_needed_paths(findings, hidden))
        mounts.hide(hidden)  # Once more, for those in what has just been shown.
        sockets = bound_sockets(mounts.is_visible)
        mounts.hide(path for path in sockets if not within(path, folder) or is_live_socket(path))
        return mounts

    def _list_needed_paths(self, findings: Findings, hidden: set[str]) -> list[str]:
        # A command could turn one in the folder into a link to whatever it wants to see.
        tools = [path for path in (*toolchains(_home()), *self._readable) if not within(path, self._folder)]
        project = list(linked_dependencies(findings.dependency_links, self._folder, _home()))
        if self._repository:
            project += [self._repository, *git_data(self._repository)]
        # A private copy of a project lies in the daemon's data, and so may what it borrows from.
        return _not_within(hidden, tools) + _not_within(hidden.difference(self._boundary.private), project)

    def _list_hidden_paths(self, findings: Findings) -> set[str]:
        keys = keys_to_hide(findings.named_like_keys, self._repository)
        hidden = {key for key in keys if not within(self._folder, key)}
        hidden.update(filter(is_live_socket, findings.special_files))
        hidden.update(self._boundary.hidden)
        return {path for path in hidden if not within(path, "/proc") and not within(path, "/dev")}  # It gets its own.

    def _empty_the_home_folder(self, mounts: Mounts) -> None:
        """Leave only a cache to write in. If all of it could be written, `mv report ~` would lose the file."""
        home = _home()
        is_wanted = any(within(home, path) for path in (self._folder, *self._readable))
        if os.path.isdir(home) and home != "/" and not is_wanted:
            mounts.set([home], Access.HIDDEN)
            if not os.path.islink(f"{home}/.cache"):
                mounts.set([f"{home}/.cache"], Access.SCRATCH)

    def _folders_to_pin(self, read_only: list[str], covered: list[str]) -> list[str]:
        """Return the session's folder, and those between it and a guarded path, outermost first.

        A mount point cannot be renamed. Without mounts of their own, these could be moved out of the way.
        """
        folders = {self._folder}
        for path in (*read_only, *covered):
            folders.update(str(parent) for parent in Path(path).parents)
        inside = [folder for folder in sorted(folders) if within(folder, self._folder)]
        return [folder for folder in inside if not any(within(folder, path) for path in read_only)]

    # After the command

    def _set_aside_new_paths(self) -> None:
        for path, link_target in sorted(self._find_protected_paths(self._survey()).items()):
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
    home = _home()
    if within(home, boundary.folder):
        with suppress(OSError):
            paths += [f"{home}/{name}" for name in os.listdir(home) if sensitive.is_home_settings_name(folded(name))]
    return paths


def _home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def _not_within(folders: Collection[str], paths: Iterable[str]) -> list[str]:
    """Return the paths that lead into none of these folders."""
    starts = tuple(f"{folder}/" for folder in folders)
    return [path for path in paths if not f"{os.path.realpath(path)}/".startswith(starts)]


def _outermost(paths: Iterable[str]) -> list[str]:
    """Return the paths that do not lie within another of them."""
    kept: list[str] = []
    for path in sorted(paths):
        if not any(within(path, outer) for outer in kept):
            kept.append(path)
    return kept
