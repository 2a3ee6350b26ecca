"""`add_folder_rules`: writes what the user has allowed always into config.toml, and leaves the rest as it is."""

import fcntl
import os
from collections.abc import Sequence
from typing import Any

from infinity_daemon.daemon.config.settings import parse_settings
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.user_files.reading import read_text


def add_folder_rules(settings_path: str, folder: str, rules: Sequence[str]) -> None:
    """Return once the rules are on disk. A repeat changes nothing. This blocks, and raises an InfinityError."""
    path = os.path.realpath(settings_path)  # A link into the user's dotfiles stays one.
    try:
        lock = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Other threads and workers may be adding theirs.
            if os.path.exists(path) and not os.access(path, os.W_OK):
                raise InfinityError(f"{path} is read-only.")
            Disk().replace(path, _with_rules(read_text(path), path, folder, rules).encode())
        finally:
            os.close(lock)
    except OSError as error:
        raise InfinityError(f"{path} cannot be written: {error.strerror}.") from None


def _with_rules(text: str, path: str, folder: str, rules: Sequence[str]) -> str:
    import tomlkit  # Few runs of a daemon write a rule.

    known = parse_settings(text, path).permissions.folders.get(folder)
    new_rules = [rule for rule in rules if known is None or rule not in known.allow]
    if known is None:
        heading = f"[permissions.folders.{tomlkit.string(folder).as_string()}]"
        changed = f"{text.rstrip()}\n\n{heading}\n{tomlkit.dumps({'allow': new_rules})}".lstrip()
    else:
        document: Any = tomlkit.parse(text)
        document["permissions"]["folders"][folder].setdefault("allow", []).extend(new_rules)
        changed = tomlkit.dumps(document)
    try:
        written = parse_settings(changed, path).permissions.folders.get(folder)
    except BadInput:
        written = None
    if written is None or not set(rules) <= set(written.allow):
        raise InfinityError(f"{path} cannot take it. Write [permissions] there as a table with a heading.")
    return changed
