"""environment.toml: the keys and variables that the daemon takes at its start, since a service has no shell."""

import json
import os
import tomllib
from collections.abc import Mapping

from infinity_daemon.errors import BadInput
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.user_files.reading import read_text

HEADING = "# The daemon reads this file when it starts. `infinity service install` rewrites it, without comments.\n"


def read_variables(paths: Paths) -> dict[str, str]:
    try:
        variables = tomllib.loads(read_text(paths.environment))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f'{paths.environment} is not valid TOML: {error}. Write each line as NAME = "value".') from None
    for name, value in variables.items():
        if not name.isidentifier() or not isinstance(value, str) or "\0" in value:
            raise BadInput(f'{paths.environment}: write {name[:40]} as NAME = "value".')
    return variables


def load_variables(paths: Paths) -> None:
    """A variable that is already set keeps its value."""
    for name, value in read_variables(paths).items():
        os.environ[name] = os.environ.get(name) or value


def save_variables(paths: Paths, variables: Mapping[str, str]) -> None:
    """Add them to those that the file has. Only its owner can read it."""
    lines = [HEADING]
    for name, value in sorted({**read_variables(paths), **variables}.items()):
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise BadInput(f"The variable {name} is not UTF-8. Set it again, or unset it.")
        quoted = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        lines.append(f"{name if name.isascii() else json.dumps(name)} = {quoted}\n")
    Disk().replace(paths.environment, "".join(lines).encode())
