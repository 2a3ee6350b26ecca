"""The checks of `infinity doctor` that look at files, and so need no daemon. `Health` adds the rest."""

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
from infinity_daemon.daemon.config.last_good import last_good_path, read_last_good
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.daemon.config.settings import StoreSettings, parse_settings
from infinity_daemon.daemon.storage.backend import Backend
from infinity_daemon.daemon.storage.choosing import backend_for
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.paths import Paths
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check
from infinity_daemon.user_files.reading import read_text

LEAST_FREE_BYTES = 200 * 10**6
MOST_FAULTS_SHOWN = 20
WRITING_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
ANY_USE_BY_OTHERS = stat.S_IRWXG | stat.S_IRWXO


async def examine_alone(paths: Paths, *, repair: bool) -> tuple[tuple[str, ...], list[Check]]:
    """Return what was repaired and the checks, while no daemon runs."""
    store = StoreSettings()
    with suppress(BadInput):  # The check of the settings reports that.
        store = read_last_good(paths, paths.settings, parse_settings).store
        load_variables(paths)
    repairs: tuple[str, ...] = ()
    if repair:
        backend = backend_for(paths, store)
        async with backend:
            report = await backend.check(None, repair=True)
        repairs = report.repairs
    return repairs, await check_files(paths, lambda: backend_for(paths, store), None)


async def check_files(paths: Paths, find_backend: Callable[[], Backend], system: System | None) -> list[Check]:
    """Return the checks. `find_backend` may raise, as for a bad URL, and that is then the fault of the stores."""
    return [
        *_check_settings(paths),
        *_check_permissions(paths),
        _check_disk(paths),
        *await _check_stores(find_backend, system),
    ]


def _check_settings(paths: Paths) -> Iterator[Check]:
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
    found = [path for path in readers if os.path.exists(path)]
    fine = f"Read {', '.join(found)}." if found else f"There is no {paths.settings}, so the defaults hold."
    return _verdicts("settings", problems, fine)


def _check_permissions(paths: Paths) -> Iterator[Check]:
    # Whoever can write the settings can run programs as this user.
    forbidden = dict.fromkeys((paths.config, paths.settings, paths.tool_servers, paths.trusted), WRITING_BY_OTHERS)
    forbidden |= dict.fromkeys((paths.data, paths.logs, paths.environment, paths.socket), ANY_USE_BY_OTHERS)
    if _settings_hold_a_password(paths):
        forbidden[paths.settings] = ANY_USE_BY_OTHERS
    problems = [_permission_problem(path, bits) for path, bits in forbidden.items() if os.path.exists(path)]
    fine = "Other users cannot read the data or change the settings."
    return _verdicts("permissions", list(filter(None, problems)), fine)


def _settings_hold_a_password(paths: Paths) -> bool:
    try:
        url = parse_settings(read_text(paths.settings), paths.settings).store.url
    except BadInput:
        return False
    return re.search(r"://[^/\s]*:[^/\s]*@|password=", url or "") is not None


def _permission_problem(path: str, forbidden_bits: int) -> str | None:
    status = os.stat(path)
    quoted = shlex.quote(path)
    is_private = forbidden_bits == ANY_USE_BY_OTHERS
    is_roots_setting = not is_private and status.st_uid == 0
    if status.st_uid != os.getuid() and not is_roots_setting:
        return f"{path} belongs to another user. Run: sudo chown -R {os.getuid()} {quoted}"
    if _is_own_group(status.st_gid):  # Where each user has a group of their own, files are group-writable by default.
        forbidden_bits &= ~stat.S_IRWXG
    if not status.st_mode & forbidden_bits:
        return None
    if is_private:
        return f"{path} is open to other users. Run: chmod go-rwx {quoted}"
    return f"Other users can change {path}. Run: chmod go-w {quoted}"


def _is_own_group(gid: int) -> bool:
    try:
        group = grp.getgrgid(gid)
        return group.gr_name == pwd.getpwuid(os.getuid()).pw_name and set(group.gr_mem) <= {group.gr_name}
    except KeyError:
        return False


def _check_disk(paths: Paths) -> Check:
    folder = paths.data
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    free = shutil.disk_usage(folder).free
    detail = f"{free / 10**9:,.1f} GB are free for {paths.data}."
    if free < LEAST_FREE_BYTES:
        detail = f"Only {free // 10**6} MB are free for {paths.data}. Make room, or delete sessions with `infinity rm`."
    return Check(name="disk", ok=free >= LEAST_FREE_BYTES, detail=detail)


async def _check_stores(find_backend: Callable[[], Backend], system: System | None) -> Iterator[Check]:
    try:
        backend = find_backend()
        async with nullcontext() if system else backend:  # A running daemon has entered its backend already.
            report = await backend.check(system, repair=False)
    except InfinityError as error:
        return _verdicts("stores", [str(error)], "")
    faults = list(report.faults[:MOST_FAULTS_SHOWN])
    if len(report.faults) > len(faults):
        faults.append(f"There are {len(report.faults) - len(faults):,} more faults. Run `infinity doctor --repair`.")
    fine = f"Every log can be read ({report.threads:,} in all)." if report.threads else "Nothing is stored yet."
    return _verdicts("stores", faults, fine)


def _verdicts(name: str, problems: list[str], fine: str) -> Iterator[Check]:
    """Yield a failed check for each problem. If there is none, yield one that says what is `fine`."""
    for problem in problems:
        yield Check(name=name, ok=False, detail=problem)
    if not problems:
        yield Check(name=name, ok=True, detail=fine)
