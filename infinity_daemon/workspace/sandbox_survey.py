"""`survey`: finds what the sandbox must treat apart in a tree, by name or by kind.

It runs before and after each command. A folder whose entries change gets a new change time, which no program can set
back, so only such folders are listed again.
"""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from infinity_daemon.workspace import sensitive
from infinity_daemon.workspace.policy import folded

KEPT_TREES = 16
SETTLED_SECONDS = 2.0
"""How old a change time must be to be relied on. A second change within one tick of the clock would not move it."""
FILE_SYSTEMS_WITH_LOOSE_TIMES = ("fuse", "9p", "virtiofs", "vboxsf", "nfs", "cifs", "smb", "vfat", "exfat", "ntfs")
DEPENDENCY_NAMES = ("node_modules", ".venv", "venv")
PACKAGE_FOLDERS = ("/node_modules/", "/site-packages/")
"""What looks like a key in one of these is a published package's sample."""
NAMES_TO_FIND = frozenset((*sensitive.EXECUTABLE_NAMES, *sensitive.SECRET_NAMES, *sensitive.SECRET_FILE_NAMES))


@dataclass(frozen=True, slots=True)
class Findings:
    protected: list[str] = field(default_factory=list)
    """The paths whose names make programs run, and the folders that cannot be searched for such."""
    named_like_keys: list[str] = field(default_factory=list)
    special_files: list[str] = field(default_factory=list)
    """Sockets, pipes and devices."""
    dependency_links: list[str] = field(default_factory=list)


class _Listing(NamedTuple):
    version: tuple[int, ...] | None
    """What the folder's status was. None if it may change unnoticed."""
    subfolders: tuple[str, ...]
    rare_entries: tuple[os.DirEntry[str], ...]
    """The folder's entries that have a name which is looked for, or that are neither a file nor a folder."""


def survey(tops: tuple[str, ...], left_out: Collection[str]) -> Findings:
    """Search these trees, but for the folders that are left out. No link is followed."""
    found = Findings()
    remembered = _listings_below(tops)
    listings: dict[str, _Listing] = {}
    loose_devices = _devices_with_loose_times()
    settled_before = time.time() - SETTLED_SECONDS
    folders = list(tops)
    while folders:
        folder = folders.pop()
        if folder in left_out or folder in listings:
            continue
        try:
            status = os.stat(f"{folder}/.")  # Fails if it can be listed but not entered.
            version = (status.st_dev, status.st_ino, status.st_ctime_ns)
            listing = remembered.get(folder)
            if listing is None or listing.version != version:
                is_reliable = status.st_ctime < settled_before and status.st_dev not in loose_devices
                listing = _list(folder, version if is_reliable else None)
        except PermissionError:
            found.protected.append(folder)
            continue
        except OSError:
            continue  # Removed in the meantime, or too deep for any program to name.
        listings[folder] = listing
        folders += listing.subfolders
        for entry in listing.rare_entries:
            _sort_into(found, entry)
    remembered.clear()
    remembered.update(listings)
    return found


@lru_cache(KEPT_TREES)
def _listings_below(tops: tuple[str, ...]) -> dict[str, _Listing]:
    """Return the listings that the last survey of these trees has left, by folder."""
    return {}


def _list(folder: str, version: tuple[int, ...] | None) -> _Listing:
    subfolders = []
    rare_entries = []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = folded(entry.name)
            if name in NAMES_TO_FIND:
                rare_entries.append(entry)
            elif entry.is_file(follow_symlinks=False):
                continue
            elif not entry.is_dir(follow_symlinks=False):
                rare_entries.append(entry)
            if entry.is_dir(follow_symlinks=False) and name not in sensitive.EXECUTABLE_NAMES:
                subfolders.append(entry.path)
    return _Listing(version, tuple(subfolders), tuple(rare_entries))


def _sort_into(found: Findings, entry: os.DirEntry[str]) -> None:
    name = folded(entry.name)
    if name in sensitive.EXECUTABLE_NAMES:
        found.protected.append(entry.path)
    elif name in NAMES_TO_FIND:
        if not any(packages in entry.path for packages in PACKAGE_FOLDERS):
            found.named_like_keys.append(entry.path)
    elif not entry.is_symlink():
        found.special_files.append(entry.path)
    elif name in DEPENDENCY_NAMES:
        found.dependency_links.append(entry.path)


def _devices_with_loose_times() -> set[int]:
    """Return the mounted file systems on which a folder's change time may stay as it is when its entries change."""
    devices = set()
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        for line in mounts:
            description, _, file_system = line.partition(" - ")
            if file_system.startswith(FILE_SYSTEMS_WITH_LOOSE_TIMES):
                major, minor = description.split()[2].split(":")
                devices.add(os.makedev(int(major), int(minor)))
    return devices
