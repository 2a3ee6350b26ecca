"""The lists of places that hold credentials, and of places that make programs run.

Paths are written as users know them. `locate` turns them into real paths for this user and this environment.
"""

import os
from collections.abc import Iterable, Iterator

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


def expand(paths: Iterable[str]) -> Iterator[str]:
    """Yield these entries as absolute paths, which may lead through links. One whose variable is unset is left out."""
    home = os.path.expanduser("~")
    for path in _with_xdg_spellings(paths):
        start, slash, rest = path.partition("/")
        if start == "~":
            start = home
        elif start.startswith("$"):
            start = os.environ.get(start.removeprefix("$"), "")
            if not os.path.isabs(start) or start in ("/", os.devnull):
                continue
        yield os.path.normpath(start.rstrip("/") + slash + rest)


def locate(paths: Iterable[str]) -> set[str]:
    """Return the real paths of these entries, whether or not they exist."""
    resolved: dict[str, str] = {}
    return {_resolve(path, resolved) for path in expand(paths)}


def _with_xdg_spellings(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        yield path
        for default, variable in XDG_FOLDERS.items():
            if path.startswith(default):
                yield variable + path.removeprefix(default)


def _resolve(path: str, resolved: dict[str, str]) -> str:
    """Do as `os.path.realpath` does, but look at each shared parent only once: this runs for every tool call."""
    if path not in resolved:
        parent, name = os.path.split(path)
        if not name or os.path.islink(path):
            resolved[path] = os.path.realpath(path)
        else:
            resolved[path] = os.path.join(_resolve(parent, resolved), name)
    return resolved[path]
