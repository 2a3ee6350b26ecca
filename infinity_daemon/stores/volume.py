"""One sync for many files. On Linux, `syncfs` makes a hundred small appends durable for the price of a few."""

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from functools import cache

MOST_DIRTY_KB = 32_768
# These report a failed write through syncfs, and mean by it what they mean by fsync. FUSE and network ones may not.
FILE_SYSTEMS = ("ext4", "xfs")
OLDEST_KERNEL = [5, 8]


def sync_volume(files: Sequence[int | str]) -> bool:
    """Sync all of these descriptors and folders at once, if that is safe and quick. If not, returns False.
    Raises OSError if none of them can be taken for synced.

    The first must have been opened before any was written, since only failures after that are sure to be reported.
    """
    try:
        devices = {os.stat(file).st_dev for file in files}
        if len(devices) > 1 or not _is_trusted(devices.pop()) or _dirty_kb() > MOST_DIRTY_KB:
            return False
        fd = os.dup(files[0]) if isinstance(files[0], int) else os.open(files[0], os.O_RDONLY)
    except OSError:
        return False
    try:
        if _libc().syncfs(fd) != 0:  # The failure may be another program's. Each file's own sync will tell.
            return False
        os.fsync(fd)  # With no journal, syncfs leaves its last blocks in the drive's cache.
        return True
    finally:
        os.close(fd)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _is_trusted(device: int) -> bool:
    if sys.platform != "linux" or [int(n) for n in re.findall(r"\d+", os.uname().release)[:2]] < OLDEST_KERNEL:
        return False
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        mine = [line for line in mounts if line.split()[2] == f"{os.major(device)}:{os.minor(device)}"]
    return bool(mine) and mine[0].partition(" - ")[2].split()[0] in FILE_SYSTEMS


def _dirty_kb() -> float:
    """What other programs have written would be synced too, and we would wait for it."""
    with open("/proc/meminfo", "rb") as file:
        sizes = re.findall(rb"^(?:Dirty|Writeback): +(\d+)", file.read(), re.MULTILINE)
    return sum(map(int, sizes)) if sizes else float("inf")
