"""environment.toml: the keys and variables that the daemon takes at its start, since a service has no shell."""

import os
import tomllib
from collections.abc import Mapping

import tomli_w

from infinity_daemon.errors import BadInput
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.user_files.reading import read_text

HEADING = "# The daemon reads this file when it starts. `infinity service install` rewrites it, without comments.\n"


def read_variables(paths: Paths) -> dict[str, str]:
    """Return the variables in the file. Raises BadInput, which never quotes a value."""
    try:
        variables = tomllib.loads(read_text(paths.environment))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f'{paths.environment} is not valid TOML: {error}. Write each line as NAME = "value".') from None
    for name, value in variables.items():
        if not name.isidentifier() or not isinstance(value, str) or "\0" in value:
            raise BadInput(f'{paths.environment}: write {name[:40]} as NAME = "value".')
    return variables


def load_variables(paths: Paths) -> None:
    """Put the file's variables into this process's environment. One that is already set keeps its value."""
    for name, value in read_variables(paths).items():
        os.environ[name] = os.environ.get(name) or value


def save_variables(paths: Paths, variables: Mapping[str, str]) -> None:
    """Add variables to those that the file has. Only its owner can read it."""
    merged = {**read_variables(paths), **variables}
    for name, value in merged.items():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise BadInput(f"The variable {name} is not UTF-8. Set it again, or unset it.") from None
    text = HEADING + tomli_w.dumps(dict(sorted(merged.items())))
    Disk().replace(paths.environment, text.encode())
