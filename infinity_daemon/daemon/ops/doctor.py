"""`infinity doctor`. The checks of files, which need no daemon. `Health` adds the rest."""

import grp
import os
import pwd
import re
import shlex
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress

from infinity_daemon.daemon.config.environment import load_variables, read_variables
from infinity_daemon.daemon.config.last_good import last_good_path
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.daemon.config.settings import Settings, StoreSettings, parse_settings
from infinity_daemon.daemon.storage.backend import Backend
from infinity_daemon.daemon.storage.choosing import backend_for
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.paths import Paths
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check
from infinity_daemon.user_files.reading import read_text

LEAST_FREE_BYTES = 200 * 10**6
MOST_FAULTS_SHOWN = 20


async def examine_alone(paths: Paths, *, repair: bool) -> tuple[tuple[str, ...], list[Check]]:
    """With no daemon. Returns what was mended, too."""
    store, repairs = StoreSettings(), tuple[str, ...]()
    with suppress(BadInput):  # That is among the checks.
        store = _settings_in_use(paths).store
        load_variables(paths)
    if repair:
        async with (backend := backend_for(paths, store)):
            repairs = (await backend.check(None, repair=True)).repairs
    return repairs, await check_files(paths, lambda: backend_for(paths, store), None)


async def check_files(paths: Paths, find_backend: Callable[[], Backend], system: System | None) -> list[Check]:
    return [*_settings(paths), *_permissions(paths), _disk(paths), *await _stores(find_backend, system)]


def _settings_in_use(paths: Paths) -> Settings:
    """Return the settings that a daemon would start on: the file's, or else their last good version."""
    try:
        return parse_settings(read_text(paths.settings), paths.settings)
    except BadInput:
        return parse_settings(read_text(last_good_path(paths, paths.settings)), paths.settings)


def _settings(paths: Paths) -> Iterator[Check]:
    problems: list[str] = []
    readers: dict[str, Callable[[str], object]] = {
        paths.settings: lambda path: parse_settings(read_text(path), path),
        paths.tool_servers: lambda path: problems.extend(parse_servers(read_text(path), path).problems),
        paths.environment: lambda _: read_variables(paths),
    }
    for path, read in readers.items():
        try:
            read(path)
        except BadInput as error:
            problem = str(error)
            if os.path.exists(last_good_path(paths, path)):
                problem += " Its last good version stays in use."
            problems.append(problem)
    found = [path for path in (paths.settings, paths.tool_servers, paths.environment) if os.path.exists(path)]
    fine = f"Read {', '.join(found)}." if found else f"There is no {paths.settings}, so the defaults hold."
    return _verdicts("settings", problems, fine)


def _permissions(paths: Paths) -> Iterator[Check]:
    # Whoever can write the settings can run programs as this user.
    forbidden = dict.fromkeys((paths.config, paths.settings, paths.tool_servers, paths.trusted), 0o022)
    forbidden |= dict.fromkeys((paths.data, paths.logs, paths.environment, paths.socket), 0o077)
    with suppress(BadInput):
        if re.search(r"://[^/\s]*:[^/\s]*@|password=", parse_settings(read_text(paths.settings), "").store.url or ""):
            forbidden[paths.settings] = 0o077
    problems = []
    for path in filter(os.path.exists, forbidden):
        found, quoted = os.stat(path), shlex.quote(path)
        # Where each user has a group of their own, files are group-writable by default.
        bits = found.st_mode & forbidden[path] & ~(stat.S_IRWXG if _is_own_group(found.st_gid) else 0)
        if found.st_uid != os.getuid() and (found.st_uid != 0 or forbidden[path] == 0o077):
            problems.append(f"{path} belongs to another user. Run: sudo chown -R {os.getuid()} {quoted}")
        elif bits and forbidden[path] == 0o077:
            problems.append(f"{path} is open to other users. Run: chmod go-rwx {quoted}")
        elif bits:
            problems.append(f"Other users can change {path}. Run: chmod go-w {quoted}")
    return _verdicts("permissions", problems, "Other users cannot read the data or change the settings.")


def _is_own_group(gid: int) -> bool:
    try:
        group = grp.getgrgid(gid)
        return group.gr_name == pwd.getpwuid(os.getuid()).pw_name and set(group.gr_mem) <= {group.gr_name}
    except KeyError:
        return False


def _disk(paths: Paths) -> Check:
    folder = paths.data
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    free = shutil.disk_usage(folder).free
    detail = f"{free / 10**9:,.1f} GB are free for {paths.data}."
    if free < LEAST_FREE_BYTES:
        detail = f"Only {free // 10**6} MB are free for {paths.data}. Make room, or delete sessions with `infinity rm`."
    return Check(name="disk", ok=free >= LEAST_FREE_BYTES, detail=detail)


async def _stores(find_backend: Callable[[], Backend], system: System | None) -> Iterator[Check]:
    try:
        backend = find_backend()
        async with nullcontext() if system else backend:
            report = await backend.check(system, repair=False)
    except InfinityError as error:
        return _verdicts("stores", [str(error)], "")
    faults = list(report.faults[:MOST_FAULTS_SHOWN])
    if more := len(report.faults) - len(faults):
        faults.append(f"There are {more:,} more faults. Run `infinity doctor --repair`.")
    fine = f"Every log can be read ({report.threads:,} in all)." if report.threads else "Nothing is stored yet."
    return _verdicts("stores", faults, fine)


def _verdicts(name: str, problems: list[str], fine: str) -> Iterator[Check]:
    return (Check(name=name, ok=not problems, detail=detail) for detail in problems or [fine])
