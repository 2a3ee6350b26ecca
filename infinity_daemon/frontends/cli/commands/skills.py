"""`infinity skills`: lists the skills that a session would have."""

import os

import click

from infinity_daemon.client import Client
from infinity_daemon.frontends.cli.commands.options import json_option
from infinity_daemon.frontends.cli.finding import current_folder
from infinity_daemon.frontends.cli.terminal import PIPE_WIDTH, clip, stderr, stdout, warn
from infinity_daemon.frontends.wording import short_path
from infinity_daemon.paths import Paths

INDENT = "  "


@click.command()
@click.argument("folder", metavar="[DIR]", default=".")
@json_option
def skills(folder: str, as_json: bool) -> None:
    """List the skills that agents can load.

    These are your own and those of the project in DIR, or in this folder. It also says why any is left out.
    """
    if not os.path.isabs(folder):
        folder = os.path.join(current_folder(), folder)
    listing = Client().skills(folder)
    if as_json:
        stdout.json(listing)
        return
    width = stdout.terminal_width or PIPE_WIDTH
    for skill in listing["skills"]:
        stdout.line((skill["name"], "bold"), "  ", (short_path(skill["file"]), "dim"))
        stdout.line(INDENT, clip(skill["description"], width - len(INDENT)))
    if not listing["skills"]:
        stderr.line(f"No skills yet. Put one into {short_path(Paths.find().skills)}, as NAME/SKILL.md.")
    for skill in listing["shadowed"]:
        stderr.line(f"{short_path(skill['file'])} gives way to the other skill named {skill['name']}.")
    warn(*listing["problems"])
