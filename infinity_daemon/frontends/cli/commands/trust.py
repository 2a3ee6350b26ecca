"""`infinity trust`: shows a project's tool servers and skills, and allows them."""

import os

import click

from infinity_daemon.frontends.cli.commands.options import json_option, yes_option
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.finding import current_folder
from infinity_daemon.frontends.cli.keyboard import confirm
from infinity_daemon.frontends.cli.terminal import Line, stderr, stdout
from infinity_daemon.paths import Paths


@click.command()
@click.argument("folder", metavar="[DIR]", default=".")
@yes_option
@json_option
def trust(folder: str, yes: bool, as_json: bool) -> Exit:
    """Allow a project's own tool servers and skills.

    Shows what the project in DIR, or in this folder, would give agents, and allows that exact content. What changes
    later must be trusted again.
    """
    from infinity_daemon.daemon.config.trust import grant, review

    if not os.path.isabs(folder):
        folder = os.path.join(current_folder(), folder)
    project = review(folder)
    listing: list[Line] = [[(", ".join(project.files), "bold"), " would let agents use, with your rights:"]]
    for description in project.entries or ["(nothing)"]:
        listing.append(["  ", (description.replace("\n", "\\n"), "cyan")])

    if not yes:
        # It goes with the question, so that redirecting the output hides nothing from whoever answers.
        stderr.lines(listing)
        if not confirm("Trust this project?", "Add --yes to trust it without asking."):
            stderr.line("Nothing was trusted.")
            return Exit.ERROR
    elif not as_json:
        stdout.lines(listing)
    grant(Paths.find(), project)
    if as_json:
        stdout.json({"folder": project.folder, "files": project.files, "entries": project.entries})
    else:
        stderr.line(f"Trusted {project.folder}.")
    return Exit.OK
