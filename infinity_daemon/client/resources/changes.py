"""The requests that list what threads have done to files, and take it back."""

from collections.abc import Sequence
from typing import cast

from infinity_daemon.client.resources.base import Folder, Resource, absolute
from infinity_daemon.client.types import ChangeList, UndoResult


class ChangesResource(Resource):
    def file_changes(
        self,
        thread: str | None = None,
        *,
        folder: Folder | None = None,
        path: str | None = None,
        since: float | None = None,
        until: float | None = None,
        diffs: bool = False,
        limit: int | None = None,
        cursor: int | None = None,
    ) -> ChangeList:
        """Return a page of the changes of a thread and all below it, or of every session in a folder."""
        query = {
            "id": thread,
            "folder": absolute(folder),
            "path": path,
            "since": since,
            "until": until,
            "diffs": diffs,
            "limit": limit,
            "cursor": cursor,
        }
        return cast(ChangeList, self._request("GET /v1/file-changes", query=query, is_slow=True))

    def undo(
        self,
        thread: str | None = None,
        *,
        folder: Folder | None = None,
        paths: Sequence[str] = (),
        since: float | None = None,
        until: float | None = None,
        doubtful: bool = False,
        redo: bool = False,
    ) -> UndoResult:
        """Take changes back, or with `redo` the latest undo. What others have done meanwhile is kept."""
        body = {
            "id": thread,
            "folder": absolute(folder),
            "paths": list(paths),
            "since": since,
            "until": until,
            "doubtful": doubtful,
            "redo": redo,
        }
        return cast(UndoResult, self._request("POST /v1/undo", body=body, is_slow=True))
