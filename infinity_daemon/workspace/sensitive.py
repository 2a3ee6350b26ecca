"""The lists of places that hold credentials, and of places that make programs run.

Paths are written as users know them. `locate` turns them into real paths for this user and this environment.
"""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import PurePath

KEPT_LISTS = 256

SECRET_NAMES = (
    ".ssh",
    ".gnupg",
    ".aws",
    ".netrc",
    ".git-credentials",
    ".pgpass",
    ".pypirc",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
)
"""The names of files and folders that hold credentials, at any depth."""

SECRET_FILE_NAMES = (
    ".env",
    ".env.local",
    ".env.development.local",
    ".env.production",
    ".env.production.local",
)
"""The names that hold credentials only as files. A folder named `.env` is a Python environment."""

SECRET_PATHS = (
    # Keys and password stores
    "~/.ssh",
    "~/.gnupg",
    "$GNUPGHOME",
    "~/.password-store",
    "~/.pki",
    "~/.config/sops",
    "~/.config/op",
    "~/.local/share/keyrings",
    "~/.local/share/kwalletd",
    "~/Library/Keychains",
    # Clouds and databases
    "~/.aws",
    "$AWS_SHARED_CREDENTIALS_FILE",
    "~/.azure",
    "~/.config/gcloud",
    "$GOOGLE_APPLICATION_CREDENTIALS",
    "~/.oci",
    "~/.kube",
    "$KUBECONFIG",
    "~/.docker/config.json",
    "~/.config/containers/auth.json",
    "~/.config/rclone",
    "~/.s3cfg",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.vault-token",
    "~/.pgpass",
    "~/.my.cnf",
    # Code hosts and package registries
    "~/.netrc",
    "~/.authinfo",
    "~/.git-credentials",
    "~/.config/git/credentials",
    "~/.config/gh",
    "~/.config/glab-cli",
    "~/.npmrc",
    "~/.pypirc",
    "~/.cargo/credentials",
    "~/.cargo/credentials.toml",
    "~/.gem/credentials",
    "~/.gradle/gradle.properties",
    "~/.m2/settings.xml",
    "~/.cache/huggingface/token",
    # Other agents
    "~/.claude.json",
    "~/.claude/.credentials.json",
    "~/.codex/auth.json",
    "~/.gemini/oauth_creds.json",
    "~/.config/github-copilot",
    # Browsers and mail programs, with their cookies and saved passwords
    "~/.mozilla",
    "~/.thunderbird",
    "~/.config/google-chrome",
    "~/.config/chromium",
    "~/.config/microsoft-edge",
    "~/.config/BraveSoftware",
    "~/snap/firefox",
    "~/snap/chromium",
    "~/Library/Cookies",
    "~/Library/Application Support/Firefox",
    "~/Library/Application Support/Google/Chrome",
    # Histories, which hold every secret that was ever typed
    "~/.bash_history",
    "~/.zsh_history",
    "~/.local/share/fish/fish_history",
    "~/.psql_history",
    "~/.mysql_history",
    # The system's own
    "/etc/shadow",
    "/etc/gshadow",
    "/etc/ssh",
    "/etc/ssl/private",
    "/proc",  # Each process's environment is there.
)

EXECUTABLE_NAMES = (".git", ".hg", ".githooks", ".husky", ".infinity", ".mcp.json")
"""The names of files and folders that make programs run, at any depth."""

SHELL_STARTUP_FILES = (
    ".profile",
    ".bashrc",
    ".bashrc.d",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bash_aliases",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".zlogin",
    ".zlogout",
    ".kshrc",
    ".cshrc",
    ".tcshrc",
    ".login",
)

EXECUTABLE_PATHS = (
    # Shells
    *(f"~/{name}" for name in SHELL_STARTUP_FILES),
    *(f"$ZDOTDIR/{name}" for name in SHELL_STARTUP_FILES if name.startswith(".z")),
    "$BASH_ENV",
    "~/.oh-my-zsh",
    "~/.config/fish",
    "~/.config/nushell",
    # What starts with a login, and services
    "~/.pam_environment",
    "~/.xinitrc",
    "~/.xprofile",
    "~/.xsession",
    "~/.xsessionrc",
    "~/.config/autostart",
    "~/.config/environment.d",
    "~/.config/systemd",
    "~/.local/share/systemd",
    "~/.local/share/applications",
    "~/.local/share/dbus-1",
    "~/Library/LaunchAgents",
    # Settings that name commands
    "~/.gitconfig",
    "~/.config/git",
    "$GIT_CONFIG_GLOBAL",
    "~/.config/direnv",
    "~/.tmux.conf",
    "~/.vimrc",
    "$PYTHONSTARTUP",
    # Programs and libraries. A login shell may have these on its PATH though the daemon does not.
    "~/bin",
    "~/.local/bin",
    "~/.local/lib",
    # The system's own
    "/etc",
    "/boot",
    "/lib",
    "/usr/lib",
    "/usr/local/lib",
    "/var/spool/cron",
    "/Library/LaunchAgents",
    "/Library/LaunchDaemons",
)

XDG_FOLDERS = {"~/.config/": "$XDG_CONFIG_HOME/", "~/.local/share/": "$XDG_DATA_HOME/"}


def is_home_settings_name(name: str) -> bool:
    """Return whether a folded name at the top of the home folder is one under which programs keep their settings.

    No list can name every program that runs what its settings say, so all of these count.
    """
    return name.startswith(".") or name == "library"


def expand(paths: Iterable[str]) -> tuple[str, ...]:
    """Return these entries as absolute paths, which may lead through links. One whose variable is unset is left out."""
    entries = tuple(paths)
    values = tuple((name, os.environ.get(name, "")) for name in _variables_in(entries))
    return _expand(entries, os.path.expanduser("~"), values)


def locate(paths: Iterable[str]) -> set[str]:
    """Return the real paths of these entries, whether or not they exist."""
    expanded = expand(paths)
    links = tuple(f"{link}/" for link in _links_on_the_way(expanded))
    return {os.path.realpath(path) if f"{path}/".startswith(links) else path for path in expanded}


# Every tool call locates a hundred paths, so all that does not depend on the disk is worked out once.


@lru_cache(KEPT_LISTS)
def _variables_in(entries: tuple[str, ...]) -> set[str]:
    return {path[1:].partition("/")[0] for path in _with_xdg_spellings(entries) if path.startswith("$")}


@lru_cache(KEPT_LISTS)
def _expand(entries: tuple[str, ...], home: str, values: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    expanded = []
    for path in _with_xdg_spellings(entries):
        start, slash, rest = path.partition("/")
        if start == "~":
            start = home
        elif start.startswith("$"):
            start = dict(values)[start.removeprefix("$")]
            if not os.path.isabs(start) or start in ("/", os.devnull):
                continue
        expanded.append(os.path.normpath(start.rstrip("/") + slash + rest))
    return tuple(expanded)


def _with_xdg_spellings(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        yield path
        for default, variable in XDG_FOLDERS.items():
            if path.startswith(default):
                yield variable + path.removeprefix(default)


def _links_on_the_way(paths: tuple[str, ...]) -> Iterator[str]:
    """Yield the first link on the way to each path. Nothing is looked for in a folder that is not there."""
    folders = {"/", "//"}
    for parent, path in _steps_to(paths):
        if parent in folders and os.access(path, os.F_OK, follow_symlinks=False):
            if os.path.islink(path):
                yield path
            else:
                folders.add(path)


@lru_cache(KEPT_LISTS)
def _steps_to(paths: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return each of these paths and each folder above them, with its parent, parents first."""
    steps = {step for path in map(PurePath, paths) for step in (path, *path.parents) if step.name}
    return [(str(step.parent), str(step)) for step in sorted(steps)]
