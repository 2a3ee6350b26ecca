"""Which of the shell's variables a service needs."""

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from infinity_daemon.daemon.config.trust import PROJECT_FILES
from infinity_daemon.errors import BadInput
from infinity_daemon.models.known import KNOWN, SECRET_VARIABLES
from infinity_daemon.paths import Paths
from infinity_daemon.user_files.reading import read_text

ALWAYS_WANTED = re.compile(
    r"(?i:(https?|all|no)_proxy)|OTEL_\w+|PG[A-Z]+|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|LANG|LC_ALL|TZ"
    r"|DBUS_SESSION_BUS_ADDRESS|OPENAI_(ORG|PROJECT)_ID|WEBHOOK_SECRET_\w+"
    r"|TELEGRAM_BOT_TOKEN|SLACK_(APP|BOT)_TOKEN"
    r"|AWS_(REGION|DEFAULT_REGION|PROFILE|CONFIG_FILE|SHARED_CREDENTIALS_FILE|CA_BUNDLE|ROLE_ARN)"
)
SET_BY_THE_MANAGER = ("PATH", "HOME", "INFINITY_HOME", "USER", "LOGNAME", "SHELL", "PWD", "XDG_RUNTIME_DIR")
# Such as `${NAME}` and `${env:NAME}` in a list of servers, or `api_key_env = "NAME"` in the settings.
_VARIABLE_REFERENCE = re.compile(r"""(?:\$\{?(?:env:)?|_env["']?\s*=\s*["']+\s*)([A-Za-z_]\w*)""")


def wanted_variables(paths: Paths) -> dict[str, str]:
    """Return provider keys and addresses, network settings, and all that the settings and trusted projects name."""
    names = {*SECRET_VARIABLES, *(known.base_url_env for known in KNOWN.values())}
    for path in (paths.settings, paths.tool_servers, *_trusted_files(paths)):
        with suppress(BadInput):
            names.update(_VARIABLE_REFERENCE.findall(read_text(path)))
    return {
        name: value
        for name, value in os.environ.items()
        if value and (name in names or ALWAYS_WANTED.fullmatch(name)) and name not in SET_BY_THE_MANAGER
    }


def _trusted_files(paths: Paths) -> Iterator[str]:
    """Yield the paths at which the trusted projects may list tool servers."""
    for path in glob.glob(f"{glob.escape(paths.trusted)}/*.json"):
        with suppress(BadInput, ValueError, LookupError, TypeError):
            folder = json.loads(read_text(path))["folder"]
            yield from (f"{folder}/{name}" for name in PROJECT_FILES)
