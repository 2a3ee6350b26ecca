import os

import click

from infinity_daemon.frontends.cli.asking import confirm, current_folder
from infinity_daemon.frontends.cli.commands import json_option, yes_option
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.terminal import err, out
from infinity_daemon.paths import Paths


@click.command()
@click.argument("folder", metavar="[DIR]", default=".")
@yes_option
@json_option
def trust(folder: str, yes: bool, as_json: bool) -> Exit:
    """Allow a project's own tool servers to run.

    Shows what the project in DIR, or in this folder, would run, and allows that exact content. After any change to it,
    it must be trusted again.
    """
    from infinity_daemon.daemon.config.trust import grant, review

    found = review(folder if os.path.isabs(folder) else os.path.join(current_folder(), folder))
    # With the question, so that redirecting the output hides nothing from whoever answers it.
    if not (yes and as_json):
        listing = out if yes else err
        listing.line((", ".join(found.files), "bold"), " would let agents use, with your rights:")
        listing.lines(["  ", (entry.replace("\n", "\\n"), "cyan")] for entry in found.entries or ["(nothing)"])
    if not yes and not confirm("Trust this project?", "Add --yes to trust it without asking."):
        err.line("Nothing was trusted.")
        return Exit.ERROR
    grant(Paths.find(), found)
    if as_json:
        out.json({"folder": found.folder, "files": found.files, "entries": found.entries})
    else:
        err.line(f"Trusted {found.folder}.")
    return Exit.OK
