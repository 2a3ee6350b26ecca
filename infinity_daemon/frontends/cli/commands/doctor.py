"""`infinity doctor`: runs the daemon's checks, inside the daemon if it is running."""

from typing import NamedTuple

import click

from infinity_daemon.client import Client, NotRunning
from infinity_daemon.client.mismatches import mismatches
from infinity_daemon.client.types import Check
from infinity_daemon.client.wire import HOW_TO_START
from infinity_daemon.frontends.cli.commands.options import json_option
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.finding import current_folder
from infinity_daemon.frontends.cli.terminal import split_lines, stdout, warn
from infinity_daemon.frontends.wording import count
from infinity_daemon.paths import Paths

NO_DAEMON = f"It is not running, so providers and tool servers were not checked. {HOW_TO_START}"
DETAIL_INDENT = " " * 9


class Findings(NamedTuple):
    repairs: list[str]
    checks: list[Check]


@click.command()
@click.option("--repair", is_flag=True, help="First save what can be saved of damaged logs, and rebuild the index.")
@json_option
def doctor(repair: bool, as_json: bool) -> Exit:
    """Find faults, and name the cure for each.

    Checks settings, providers, tool servers, permissions, disk space and stores, from inside the daemon if it is
    running. It spends no tokens, and exits with 1 if it finds a fault.
    """
    paths = Paths.find()
    try:
        findings = _examine_in_daemon(Client(paths.socket), repair)
    except NotRunning:
        findings = _examine_without_daemon(paths, repair)
    faults = [check for check in findings.checks if not check["ok"]]
    if as_json:
        stdout.json({"ok": not faults, "checks": findings.checks, "repairs": findings.repairs})
    else:
        _print_findings(findings)
        stdout.line(f"Found {count(len(faults), 'fault')}." if faults else "Found no fault.")
    return Exit.ERROR if faults else Exit.OK


def _examine_in_daemon(client: Client, repair: bool) -> Findings:
    repairs = client.repair_stores()["repairs"] if repair else []
    checks = client.doctor(current_folder())
    warn(*mismatches(client.status()))
    return Findings(repairs, checks)


def _examine_without_daemon(paths: Paths, repair: bool) -> Findings:
    import asyncio

    from infinity_daemon.daemon.ops.doctor import examine_alone

    repairs, own_checks = asyncio.run(examine_alone(paths, repair=repair))
    checks = [Check(name="daemon", ok=True, detail=NO_DAEMON)]
    checks += [Check(name=check.name, ok=check.ok, detail=check.detail) for check in own_checks]
    return Findings(list(repairs), checks)


def _print_findings(findings: Findings) -> None:
    for repair in findings.repairs:
        stdout.line(("done ", "cyan"), "  ", repair)
    for check in findings.checks:
        verdict = ("ok   ", "green") if check["ok"] else ("FAULT", "red")
        first_line, *other_lines = split_lines(check["detail"])
        stdout.line(verdict, "  ", (check["name"], "bold"), ": ", first_line)
        stdout.lines([DETAIL_INDENT, line] for line in other_lines)
