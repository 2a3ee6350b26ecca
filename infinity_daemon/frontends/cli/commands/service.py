"""`infinity service` and its four commands."""

import os
import sys
from contextlib import suppress
from typing import NamedTuple

import click

from infinity_daemon.client import Client, NotRunning
from infinity_daemon.client.service.base import Launch, Service
from infinity_daemon.client.service.control import MANAGERS, installed_service, start_service
from infinity_daemon.errors import BadInput, Conflict, InfinityError
from infinity_daemon.frontends.cli.commands.daemon import shutdown
from infinity_daemon.frontends.cli.commands.options import json_option
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.layout import field_lines
from infinity_daemon.frontends.cli.terminal import Line, stderr, stdout, warn, warning_line
from infinity_daemon.frontends.wording import short_path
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


@click.group("service")
def service_command() -> None:
    """Have systemd or launchd run the daemon."""


@service_command.command()
@system_option
@manager_option
@click.pass_context
def install(context: click.Context, system: bool, manager: str) -> None:
    """Install and start the service, with this shell's PATH and keys.

    Run it again after a change to either. A daemon that is running hands over, and its work goes on.
    """
    from infinity_daemon.daemon.config.environment import read_variables, save_variables
    from infinity_daemon.frontends.cli.service_variables import wanted_variables

    if os.geteuid() == 0 and os.environ.get("SUDO_USER", "root") != "root":
        raise BadInput("Under sudo the service would be root's, without your keys. Leave sudo out: --system calls it.")
    paths = Paths.find()
    service = MANAGERS[manager](paths, system=system)
    launch = Launch.like_this_shell(paths)
    _check_can_install(service, paths)
    for folder in (paths.config, paths.logs):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    save_variables(paths, wanted_variables(paths))
    service.install(launch)
    saved_names = list(read_variables(paths))
    stderr.line(f"Installed {short_path(service.file)}.")
    stderr.line(f"Variables for it, in {short_path(paths.environment)}: {', '.join(saved_names) or 'none'}.")

    with suppress(NotRunning):
        lost_keys = [name for name in Client().status()["keys"] if name not in saved_names]
        if lost_keys:
            warn(f"The daemon had {', '.join(lost_keys)}, and this shell has not. Set it, and install again.")
        context.invoke(shutdown, as_json=False)
    service.stop()
    start_service(service, may_ask_password=True)
    stderr.line("The service is running. `infinity doctor` checks it.")
    advice = service.advice(launch.user)
    if advice:
        warn(advice)


def _check_can_install(service: Service, paths: Paths) -> None:
    """Raise if another kind of service is installed, or if the daemon could not start with its settings."""
    from infinity_daemon.daemon.config.settings import parse_settings
    from infinity_daemon.user_files.reading import read_text

    installed = installed_service(paths)
    if installed and installed.file != service.file:
        raise Conflict(f"The service is installed as {installed.file}. Run `infinity service uninstall` first.")
    parse_settings(read_text(paths.settings), paths.settings)


@service_command.command()
@system_option
@manager_option
def uninstall(system: bool, manager: str) -> None:
    """Stop and remove the service. Sessions, settings and saved keys stay."""
    paths = Paths.find()
    service: Service = MANAGERS[manager](paths, system=system)
    if not system:
        service = installed_service(paths) or service
    if not os.path.lexists(service.file):
        stderr.line("No service is installed.")
        return
    if not service.is_installed:
        raise Conflict(
            f"{service.file} was not written for this data folder. Check INFINITY_HOME, or remove it yourself."
        )
    complaint = service.uninstall()
    if complaint:
        warn(complaint)
    stderr.line(f"Removed {short_path(service.file)}.")
    if os.path.exists(paths.environment):
        stderr.line(f"The saved keys are still in {short_path(paths.environment)}.")


class ServiceReport(NamedTuple):
    """What `infinity service status` prints. The defaults describe a service that is not installed."""

    installed: bool = False
    manager: str | None = None
    system: bool | None = None
    file: str | None = None
    state: str = "not installed"
    pid: int | None = None
    advice: str | None = None


@service_command.command()
@json_option
def status(as_json: bool) -> Exit:
    """Print the service's state. Exits with 1 unless it is running."""
    service = installed_service(Paths.find())
    report = _examine(service) if service else ServiceReport()
    if as_json:
        stdout.json(report._asdict())
    elif service:
        state: Line = [(report.state, "yellow")]
        if report.pid:
            state = [(report.state, "green"), f", pid {report.pid}"]
        stdout.lines(field_lines([("Service", state), ("File", [short_path(service.file)])]))
        if report.advice:
            stdout.line(*warning_line(report.advice))
    else:
        stdout.line("No service is installed. `infinity service install` installs it.")
    return Exit.OK if report.pid else Exit.ERROR


def _examine(service: Service) -> ServiceReport:
    try:
        state, pid = service.state()
        advice = service.advice(Launch.like_this_shell(service.paths).user)
    except InfinityError as error:
        state = "unknown"
        pid = None
        advice = str(error)
    return ServiceReport(
        installed=True,
        manager=service.manager,
        system=service.system,
        file=service.file,
        state=state,
        pid=pid,
        advice=advice,
    )


@service_command.command("print")
@system_option
@manager_option
def print_file(system: bool, manager: str) -> None:
    """Print the file that `install` would write."""
    paths = Paths.find()
    service = MANAGERS[manager](paths, system=system)
    stdout.write(service.render(Launch.like_this_shell(paths)))
