"""environment.toml: the keys and variables that the daemon takes at its start, since a service has no shell."""

import os
import tomllib
from collections.abc import Mapping

from infinity_daemon.daemon.config.last_good import read_last_good
from infinity_daemon.errors import BadInput
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.user_files.reading import read_text

HEADING = (
    "# The daemon's keys and variables. `infinity key` and `infinity service install` rewrite it, without comments.\n"
)


def parse_variables(text: str, path: str) -> dict[str, str]:
    """Return the variables in a text. Raises BadInput, which never quotes a value."""
    try:
        variables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f'{path} is not valid TOML: {error}. Write each line as NAME = "value".') from None
    for name, value in variables.items():
        if not name.isidentifier() or not isinstance(value, str) or "\0" in value:
            raise BadInput(f'{path}: write {name[:40]} as NAME = "value".')
    return variables


def read_variables(paths: Paths) -> dict[str, str]:
    return parse_variables(read_text(paths.environment), paths.environment)


def load_variables(paths: Paths) -> None:
    """Put the file's last good variables into this process's environment. One that is set keeps its value."""
    for name, value in read_last_good(paths, paths.environment, parse_variables).items():
        os.environ[name] = os.environ.get(name) or value


def save_variables(paths: Paths, variables: Mapping[str, str]) -> None:
    """Add variables to those that the file has. Only its owner can read it."""
    import tomlkit  # The daemon's start only reads.

    merged = {**read_variables(paths), **variables}
    for name, value in merged.items():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise BadInput(f"The variable {name} is not UTF-8. Set it again, or unset it.") from None
    text = HEADING + tomlkit.dumps(dict(sorted(merged.items())))
    Disk().replace(paths.environment, text.encode())
