"""`unattended`: the variables that keep a command from waiting for a person.

A command has no input and no terminal, which ends most prompts by itself. These variables cover the programs that
would open an editor, a window or the user's own terminal instead.
"""

from collections.abc import Mapping

EDITOR_VARIABLES = (
    "EDITOR",
    "VISUAL",
    "GIT_EDITOR",
    "GIT_SEQUENCE_EDITOR",
    "GH_EDITOR",
    "HGEDITOR",
    "JJ_EDITOR",
    "KUBE_EDITOR",
    "SUDO_EDITOR",
    "SVN_EDITOR",
    "SYSTEMD_EDITOR",
)
PAGER_VARIABLES = ("PAGER", "GIT_PAGER", "GH_PAGER", "AWS_PAGER", "MANPAGER", "PSQL_PAGER", "SYSTEMD_PAGER")
TERMINAL_VARIABLES = ("GPG_TTY", "SSH_TTY")
"""The variables that name the terminal in which the daemon was started."""

NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # Empty, and not unset: git would fall back on core.askPass.
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "SSH_ASKPASS": "false",  # For an ssh that is too old to know the variable above.
    "SUDO_ASKPASS": "false",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
    "TERM": "dumb",
}


def unattended(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return an environment, changed so that editors, pagers and password prompts end at once."""
    environment = dict(inherited)
    for name in TERMINAL_VARIABLES:
        environment.pop(name, None)
    for name in EDITOR_VARIABLES:
        # `true` accepts the text as it is, which is what `git commit --amend` and `git rebase --continue` need.
        environment[name] = "true"
    for name in PAGER_VARIABLES:
        environment[name] = "cat"
    return environment | NO_PROMPTS
