"""`HintSource` and `HintListener`: the two ends of a hint, which is word that something has happened in a folder."""

from typing import Protocol


class HintListener(Protocol):
    """One watch, as the hints see it. Its methods are called on the event loop."""

    def path_changed(self, path: str) -> None:
        """Something has happened to this folder of the listener's, or to this entry in one."""

    def anything_changed(self) -> None:
        """Hints were lost, or no longer come from the right folders."""

    def root_has_moved(self) -> bool:
        """Whether its path now leads to another folder than at its last scan. This is called in a worker thread."""


class HintSource(Protocol):
    """One way of getting hints. It is made and closed on the event loop, and the rest is called from any thread."""

    def add_folder(self, listener: HintListener, folder: str) -> None:
        """Give hints about the folder's own entries. Raises OSError if the system refuses."""

    def keep_only(self, listener: HintListener, folders: set[str]) -> None:
        """Say which folders the listener has now, and drop its others."""

    def close(self) -> None: ...
