"""`infinity service` and its four commands."""

import os
import sys
from contextlib import suppress

import click

from infinity_daemon.client import Client, NotRunning
from infinity_daemon.errors import BadInput, Conflict, InfinityError
from infinity_daemon.frontends.cli.commands import json_option
from infinity_daemon.frontends.cli.commands.daemon import shutdown
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.layout import fields
from infinity_daemon.frontends.cli.terminal import Line, err, out, warning
from infinity_daemon.frontends.cli.words import short_path
from infinity_daemon.frontends.service.base import Launch
from infinity_daemon.frontends.service.control import MANAGERS, installed, start
from infinity_daemon.paths import Paths

system_option = click.option(
    "--system", is_flag=True, help="The machine's service: it starts at boot, and runs as you."
)
manager_option = click.option(
    "--manager",
    type=click.Choice(list(MANAGERS)),
    default="launchd" if sys.platform == "darwin" else "systemd",
    help="By default, this platform's.",
)


@click.group()
def service() -> None:
    """Have systemd or launchd run the daemon."""


@service.command()
@system_option
@manager_option
@click.pass_context
def install(context: click.Context, system: bool, manager: str) -> None:
    """Install and start the service, with this shell's PATH and keys.

    Run it again after a change to either. A daemon that is running hands over, and its work goes on.
    """
    from infinity_daemon.daemon.config.environment import read_variables, save_variables
    from infinity_daemon.daemon.config.settings import parse_settings
    from infinity_daemon.frontends.service.variables import wanted_variables
    from infinity_daemon.user_files.reading import read_text

    if os.geteuid() == 0 and os.environ.get("SUDO_USER", "root") != "root":
        raise BadInput("Under sudo the service would be root's, without your keys. Leave sudo out: --system calls it.")
    paths = Paths.find()
    chosen, launch = MANAGERS[manager](paths, system=system), Launch.like_this_shell(paths)
    if (other := installed(paths)) and other.file != chosen.file:
        raise Conflict(f"The service is installed as {other.file}. Run `infinity service uninstall` first.")
    parse_settings(read_text(paths.settings), paths.settings)
    for folder in (paths.config, paths.logs):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    save_variables(paths, wanted_variables(paths))
    chosen.install(launch)
    saved = read_variables(paths)
    err.line(f"Installed {short_path(chosen.file)}.")
    err.line(f"Variables for it, in {short_path(paths.environment)}: {', '.join(saved) or 'none'}.")
    with suppress(NotRunning):
        if lost := [name for name in Client().status()["keys"] if name not in saved]:
            err.lines(
                [warning(f"The daemon had {', '.join(lost)}, and this shell has not. Set it, and install again.")]
            )
        context.invoke(shutdown, as_json=False)
    chosen.stop()
    start(chosen, ask=True)
    err.line("The service is running. `infinity doctor` checks it.")
    err.lines(map(warning, filter(None, [chosen.advice(launch.user)])))


@service.command()
@system_option
@manager_option
def uninstall(system: bool, manager: str) -> None:
    """Stop and remove the service. Sessions, settings and saved keys stay."""
    paths = Paths.find()
    chosen = (None if system else installed(paths)) or MANAGERS[manager](paths, system=system)
    if not os.path.lexists(chosen.file):
        err.line("No service is installed.")
        return
    if not chosen.is_installed:
        raise Conflict(
            f"{chosen.file} was not written for this data folder. Check INFINITY_HOME, or remove it yourself."
        )
    err.lines(map(warning, filter(None, [chosen.uninstall()])))
    err.line(f"Removed {short_path(chosen.file)}.")
    if os.path.exists(paths.environment):
        err.line(f"The saved keys are still in {short_path(paths.environment)}.")


@service.command()
@json_option
def status(as_json: bool) -> Exit:
    """Print the service's state. Exits with 1 unless it is running."""
    paths = Paths.find()
    found, state, pid, advice = installed(paths), "not installed", None, None
    if found:
        try:
            (state, pid), advice = found.state(), found.advice(Launch.like_this_shell(paths).user)
        except InfinityError as error:
            state, advice = "unknown", str(error)
    if as_json:
        where = {name: getattr(found, name, None) for name in ("manager", "system", "file")}
        out.json({"installed": bool(found), **where, "state": state, "pid": pid, "advice": advice})
    elif found:
        running: Line = [(state, "green" if pid else "yellow"), f", pid {pid}" if pid else ""]
        out.lines(fields([("Service", running), ("File", [short_path(found.file)])]))
        out.lines(map(warning, filter(None, [advice])))
    else:
        out.line("No service is installed. `infinity service install` installs it.")
    return Exit.OK if pid else Exit.ERROR


@service.command("print")
@system_option
@manager_option
def print_unit(system: bool, manager: str) -> None:
    """Print the file that `install` would write."""
    paths = Paths.find()
    out.write(MANAGERS[manager](paths, system=system).render(Launch.like_this_shell(paths)))
