"""One sync for many files. On Linux, `syncfs` makes a hundred small appends durable for the price of a few."""

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from functools import cache

MOST_DIRTY_KB = 32_768
"""A syncfs also waits for other programs' writes, so it is not used while more than this is waiting."""
# These report a failed write through syncfs, and mean by it what they mean by fsync. FUSE and network ones may not.
TRUSTED_FILE_SYSTEMS = ("ext4", "xfs")
OLDEST_KERNEL = [5, 8]


def sync_file_system(targets: Sequence[int | str]) -> bool:
    """Sync all of these descriptors and folders at once, or return False if that is not both safe and quick.

    Raises OSError if none of them can be taken for synced. The first must have been opened before any was written,
    since only failures after that are sure to be reported.
    """
    first = targets[0]
    try:
        devices = {os.stat(target).st_dev for target in targets}
        if len(devices) > 1 or not is_trusted(devices.pop()) or _dirty_kb() > MOST_DIRTY_KB:
            return False
        fd = os.dup(first) if isinstance(first, int) else os.open(first, os.O_RDONLY)
    except OSError:
        return False
    try:
        if _libc().syncfs(fd) != 0:
            return False  # The failure may be another program's. Each file's own sync will tell.
        os.fsync(fd)  # With no journal, syncfs leaves its last blocks in the drive's cache.
        return True
    finally:
        os.close(fd)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def is_trusted(device: int) -> bool:
    """Return whether a syncfs of this device is known to be as good as an fsync of each file."""
    if sys.platform != "linux":
        return False
    kernel = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
    return kernel >= OLDEST_KERNEL and _file_system_of(device) in TRUSTED_FILE_SYSTEMS


def _file_system_of(device: int) -> str | None:
    numbers = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        for line in mounts:
            if line.split()[2] == numbers:
                return line.partition(" - ")[2].split()[0]
    return None


def _dirty_kb() -> float:
    """Return how much the whole machine has written and not yet synced."""
    with open("/proc/meminfo", "rb") as file:
        sizes = re.findall(rb"^(?:Dirty|Writeback): +(\d+)", file.read(), re.MULTILINE)
    return sum(map(int, sizes)) if sizes else float("inf")
