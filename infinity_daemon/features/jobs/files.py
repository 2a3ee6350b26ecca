"""`JobFiles`: a folder with one TOML file for each job. It is polled, and each job follows its file."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from infinity_daemon.errors import BadInput, Conflict, InfinityError, Unavailable
from infinity_daemon.features.jobs.definition import JobDefinition
from infinity_daemon.features.jobs.directory import JobDirectory, slug_of
from infinity_daemon.features.jobs.keeper import JobKeeper, check_name
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.base import System
from infinity_daemon.user_files.reading import Unreadable, file_version, poll_pause, read_text
from infinity_daemon.user_files.toml import parse_toml

logger = logging.getLogger(__name__)
SUFFIX = ".toml"
POLL_SECONDS = 1.0
FILES_PER_POLL = 200
"""With more files than this, the polls are that much further apart."""
SETTLE_SECONDS = 0.5
"""A file that was changed less than this long ago may be half saved, and could then lack its `deny`."""
GRACE_SECONDS = 3.0
"""How long a file must be gone or broken before that counts. An editor's save makes it so for a moment."""
LONGEST_RETRY_SECONDS = 600
LONGEST_CATCH_UP_SECONDS = 3.0
CATCH_UP_POLL_SECONDS = 0.05


@dataclass(slots=True)
class _File:
    version: object = None
    seen_at: float = 0
    """When it was first found to be as it is now, or to be gone, by the monotonic clock."""
    is_read: bool = False
    definition: JobDefinition | None = None
    """The last good version that this process has read. The job's log has the last of all."""
    problem: str | None = None
    link_target: str | None = None
    is_told: bool = False
    paths_found: tuple[bool, ...] = ()
    """Which of the paths that it needs were there when it was last put."""
    skills_problem: str | None = None
    retry_at: float | None = None
    retries: int = 0
    is_followed: bool = False
    """True once this version has been read, and the job brought in line with it if that could be done."""


class JobFiles:
    def __init__(self, system: System, folder: str, directory: JobDirectory, keeper: JobKeeper) -> None:
        self._system = system
        self._folder = folder
        self._directory = directory
        self._keeper = keeper
        self._files: dict[str, _File] = {}
        self._folder_problems: list[str] = []
        self._gone: set[str] = set()
        """The names whose files the latest poll did not find."""
        self._lock = asyncio.Lock()
        self._poll_wanted = asyncio.Event()
        self._is_loaded = False
        self._folder_version: object = None
        self._names_in_order: list[str] = []
        """The names of the files as of that version of the folder, in the order in which their jobs are listed."""

    @property
    def problems(self) -> list[str]:
        """A sentence for each file that cannot be used."""
        problems = {name: file.problem for name, file in self._files.items() if file.problem}
        return [*self._folder_problems, *(problems[name] for name in sorted(problems))]

    def path_of(self, name: str) -> str:
        return f"{self._folder}/{name}{SUFFIX}"

    @property
    def protected_paths(self) -> list[str]:
        """The folder, and the files elsewhere that its links lead to. Whoever writes one chooses what runs."""
        return [self._folder, *(file.link_target for file in self._files.values() if file.link_target)]

    async def follow(self) -> None:
        started_at = time.monotonic()
        while True:
            self._poll_wanted.clear()
            await self.poll()
            seconds = POLL_SECONDS * max(1, len(self._files) / FILES_PER_POLL)
            changed_at = max((file.seen_at for file in self._files.values()), default=started_at)
            with suppress(TimeoutError):
                async with asyncio.timeout(poll_pause(seconds, changed_at)):
                    await self._poll_wanted.wait()

    def put_again(self, name: str) -> None:
        """Have the next poll bring a job in line with its file, though that has not changed."""
        if (file := self._files.get(name)) and file.retry_at is None:
            file.retry_at = 0

    async def catch_up(self, name: str) -> None:
        """Wait a little for a job to be in line with a file that has only just been saved.

        So whoever saves a file and then asks about its job need not wait for a poll.
        """
        await self._wait_for(lambda: self._versions({name}.intersection(self._job_names())))

    async def catch_up_first(self, count: int) -> None:
        """Do as `catch_up` for the first jobs of a listing, for those with a problem, and for any whose file is new."""
        doubtful = [name for name, file in self._files.items() if file.problem or not file.is_followed]
        first = self._names_in_order[: count + len(doubtful)]  # A file with a problem may have no job.
        names = {*first, *(name for name in doubtful if self._files[name].version is not None)}
        folder_version = self._folder_version

        def versions() -> dict[str, object]:
            has_same_names = file_version(self._folder) == folder_version
            return self._versions(names if has_same_names else self._job_names())

        await self._wait_for(versions)

    async def _wait_for(self, read_versions: Callable[[], dict[str, object]]) -> None:
        deadline = time.monotonic() + LONGEST_CATCH_UP_SECONDS
        while await self._is_behind(read_versions) and time.monotonic() < deadline:
            self._poll_wanted.set()
            await asyncio.sleep(CATCH_UP_POLL_SECONDS)

    async def _is_behind(self, read_versions: Callable[[], dict[str, object]]) -> bool:
        try:
            versions = await asyncio.to_thread(read_versions)
        except OSError:
            return False  # The polls report that.
        for job_name, version in versions.items():
            file = self._files.get(job_name)
            if file is None or file.version != version or not file.is_followed:
                return True
        return False

    def problem_of(self, name: str) -> str | None:
        file = self._files.get(name)
        return file.problem if file else None

    # Polling

    async def poll(self) -> None:
        async with self._lock:
            try:
                await self._load_names()
                folder_version = await asyncio.to_thread(_settled_version, self._folder)
                versions, found = await asyncio.to_thread(self._look)
            except (OSError, Unavailable) as error:  # Nothing is known of the files, so no job is removed.
                self._folder_problems = [f"{self._folder} cannot be read: {getattr(error, 'strerror', error)}."]
                return
            self._gone = self._files.keys() - versions.keys()
            for name in sorted(versions.keys() | self._files.keys()):
                if name in versions or name in self._files:  # It may just have been found under another name.
                    await self._follow_file(name, versions.get(name), found)
            if folder_version is None or folder_version != self._folder_version:
                self._folder_version = folder_version
                self._names_in_order = sorted(versions, key=slug_of)

    async def _load_names(self) -> None:
        """Learn which jobs had files when this node last ran, so that those whose files have gone are stopped."""
        if not self._is_loaded:
            async for entry in self._directory.entries():
                if entry.has_file and not entry.is_removed and entry.node == self._system.node:
                    self._files.setdefault(entry.id, _File(seen_at=time.monotonic()))
            self._is_loaded = True

    def _look(self) -> tuple[dict[str, object], dict[str, bool]]:
        """Return each file's version, and whether each path that a job needs is there. This blocks."""
        self._folder_problems = [
            f"{self._folder}/{name} is not read. End its name in {SUFFIX}."
            for name in self._file_names()
            if not name.endswith(SUFFIX) and name.lower().endswith((SUFFIX, f"{SUFFIX}.txt"))
        ]
        needed = {path for file in self._files.values() for path in _paths_of(file.definition)}
        return self._versions(self._job_names()), {path: os.path.exists(path) for path in needed}

    def _versions(self, names: Iterable[str]) -> dict[str, object]:
        """Return the version of the file of each of these jobs. This blocks."""
        return {name: file_version(self.path_of(name)) for name in names}

    def _job_names(self) -> list[str]:
        return [name.removesuffix(SUFFIX) for name in self._file_names() if name.endswith(SUFFIX)]

    def _file_names(self) -> list[str]:
        return [name for name in Disk().names(self._folder) if not name.startswith((".", "#"))]

    async def _follow_file(self, name: str, version: object, found: Mapping[str, bool]) -> None:
        file = self._files.setdefault(name, _File())
        now = time.monotonic()
        if version != file.version:
            file.version = version
            file.seen_at = now
            file.is_read = False
            file.is_followed = False
        with suppress(Unavailable):  # The next poll tries again.
            if version is None:
                if now - file.seen_at >= GRACE_SECONDS:
                    await self._remove_job(name)
                return
            is_settled = file.is_read or now - file.seen_at >= SETTLE_SECONDS or _is_old(self.path_of(name))
            if is_settled and not file.is_read:
                self._read(name, file)
            skills_problem = await self._keeper.problem_with_skills(file.definition) if file.definition else None
            if skills_problem != file.skills_problem:
                file.skills_problem = skills_problem
                file.retry_at = 0
            has_other_paths = file.paths_found != tuple(found.get(path) for path in _paths_of(file.definition))
            if has_other_paths or (file.retry_at is not None and now >= file.retry_at):
                await self._put(name, file)
            file.is_followed = is_settled
            if file.problem and not file.is_told and now - file.seen_at >= GRACE_SECONDS:
                # The id is the same after a restart, so that it is not told again.
                await self._system.notify("failed", file.problem, id=f"{self.path_of(name)} {version}")
                file.is_told = True

    def _read(self, name: str, file: _File) -> None:
        path = self.path_of(name)
        file.is_read = True
        file.is_told = False
        file.link_target = os.path.realpath(path) if os.path.islink(path) else None
        try:
            check_name(name)
            file.definition = parse_toml(JobDefinition, read_text(path), path)
        except BadInput as error:
            file.problem = str(error) if path in str(error) else f"{path}: {error}"
            file.is_read = not isinstance(error, Unreadable)
        else:
            file.problem = None
            file.retry_at = 0
            file.retries = 0

    async def _put(self, name: str, file: _File) -> None:
        if file.definition is None:
            return
        file.paths_found = tuple(map(os.path.exists, _paths_of(file.definition)))
        file.retry_at = time.monotonic() + min(2 ** min(file.retries, 10), LONGEST_RETRY_SECONDS)
        file.retries += 1
        prefix = f"{self.path_of(name)} cannot be used: "
        try:
            await self._notice_renaming(name, file.definition)
            is_failing = await self._keeper.put(name, file.definition, has_file=True) is not None
        except Unavailable:
            raise
        except Exception as error:
            if not isinstance(error, InfinityError):
                logger.exception("The job %s could not be set up", name)
            file.problem = f"{prefix}{error}"
            return
        if file.problem and file.problem.startswith(prefix):
            file.problem = None
        if not is_failing:
            file.retry_at = None
            file.retries = 0

    async def _notice_renaming(self, name: str, definition: JobDefinition) -> None:
        """Give a new file the job of one that has just gone, if they say the same."""
        entry = await self._directory.get(name)
        if entry and not entry.is_removed:
            return
        for old_name in self._gone & self._files.keys():
            if old_name != name and await self._keeper.rename(old_name, name, definition):
                del self._files[old_name]
                return

    async def _remove_job(self, name: str) -> None:
        entry = await self._directory.get(name)
        if entry and entry.has_file and not entry.is_removed and entry.node == self._system.node:
            await self._keeper.remove(entry)
            await self._system.notify("message", f"The job {name} has stopped, since its file is gone.")
        del self._files[name]

    # Writing. Each returns once the job has followed.

    async def create(self, name: str, keys: Mapping[str, Any]) -> None:
        if os.path.lexists(self.path_of(name)):
            raise Conflict(f"{self.path_of(name)} is there already. Choose another name.")
        await self.change(name, keys)

    async def change(self, name: str, keys: Mapping[str, Any]) -> None:
        """Set keys of a file, or with None remove them. The rest of it stays, comments too."""
        check_name(name)
        path = self.path_of(name)
        async with self._lock:
            text = _with_keys(read_text(path), keys, path)
            parse_toml(JobDefinition, text, path)
            try:
                await asyncio.to_thread(_write, path, text)
            except OSError as error:
                raise Unavailable(f"{path} cannot be written: {error.strerror}.") from None
            file = self._files.setdefault(name, _File())
            file.version = file_version(path)
            file.seen_at = time.monotonic()
            self._read(name, file)
            await self._put(name, file)
            file.is_followed = True

    async def set_aside(self, name: str) -> None:
        """Give a file a name that is not read. To rename it back brings the job back."""
        path = self.path_of(name)
        async with self._lock:
            try:
                with suppress(FileNotFoundError):
                    endings = (f".removed{number or ''}" for number in count())
                    os.replace(path, next(path + ending for ending in endings if not os.path.lexists(path + ending)))
            except OSError as error:
                raise Unavailable(f"{path} cannot be renamed: {error.strerror}. Remove it yourself.") from None
            self._files.pop(name, None)


def _paths_of(definition: JobDefinition | None) -> list[str]:
    if definition is None:
        return []
    folder = os.path.expanduser(definition.folder)
    return [folder, os.path.join(folder, os.path.expanduser(definition.watch.path))] if definition.watch else [folder]


def _is_old(path: str) -> bool:
    with suppress(OSError):
        return time.time() - os.stat(path).st_ctime >= SETTLE_SECONDS
    return True


def _settled_version(folder: str) -> object:
    """Return a folder's version, or None if it is so new that another change could still leave it the same."""
    version = file_version(folder)
    return version if _is_old(folder) else None


def _with_keys(text: str, keys: Mapping[str, Any], path: str) -> str:
    import tomlkit  # Few runs of a daemon write a job.

    try:
        document = tomlkit.parse(text)
    except tomlkit.exceptions.TOMLKitError as error:
        raise BadInput(f"{path} is not valid TOML: {error}. Correct it first.") from None
    for key, value in keys.items():
        if value is None:
            document.pop(key, None)
        elif isinstance(value, dict):  # A [table] would take in any key that the user adds at the end.
            document[key] = tomlkit.inline_table()
            document[key].update(value)
        elif isinstance(value, str) and "\n" in value:
            document[key] = tomlkit.string(value, multiline=True)
        else:
            document[key] = value
    return document.as_string()


def _write(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    Disk().replace(os.path.realpath(path), text.encode())
