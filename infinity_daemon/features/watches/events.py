"""`describe_changes`: words a watch's changes as the texts of events."""

import json
import os
from collections.abc import Collection

from infinity_daemon.features.watches.snapshot import Changes, Files
from infinity_daemon.workspace.own_changes import SessionChanges
from infinity_daemon.workspace.policy import within

FILES_PER_EVENT = 50
CHANGE_KINDS = ["added", "changed", "deleted"]


def describe_changes(
    changes: Changes, known: Files, *, root: str, session_folder: str, kinds: Collection[str], own: SessionChanges
) -> list[str]:
    """Return a text for each event. Changes that are of other `kinds`, or are the session's own, are left out."""
    # A file that was moved turns up with the stamp of one that was deleted.
    old_names = {known[name]: name for name, stamp in changes.items() if stamp is None}
    lines = []
    for name, stamp in sorted(changes.items()):
        path = os.path.join(root, name)
        if stamp is None:
            kind = "deleted"
            is_own = own.explains_removal(path)
        else:
            kind = "changed" if name in known else "added"
            is_own = own.explains_write(path, stamp.modified_ns / 1e9)
            if stamp in old_names:
                is_own = own.explains_removal(os.path.join(root, old_names[stamp]))
        if kind in kinds and not is_own:
            lines.append(f"{kind}: {_quoted(path, session_folder)}")

    batches = [lines[start : start + FILES_PER_EVENT] for start in range(0, len(lines), FILES_PER_EVENT)]
    return ["\n".join(["Files have changed:", *batch]) for batch in batches]


def _quoted(path: str, session_folder: str) -> str:
    """Return a path as the model is shown it. Bytes that are not UTF-8 are escaped, so that two names stay two."""
    if within(path, session_folder):
        path = os.path.relpath(path, session_folder)
    quoted = os.fsencode(json.dumps(path, ensure_ascii=False))
    try:
        return quoted.decode()
    except UnicodeDecodeError:
        return f"{quoted.decode(errors='backslashreplace')} (its name is not UTF-8)"
