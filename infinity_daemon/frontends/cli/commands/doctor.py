"""`infinity doctor`."""

from typing import Any

import click

from infinity_daemon.client import Client, NotRunning
from infinity_daemon.client.wire import HOW_TO_START
from infinity_daemon.frontends.cli.asking import current_folder
from infinity_daemon.frontends.cli.commands import json_option
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.notices import mismatches
from infinity_daemon.frontends.cli.terminal import err, out, split_lines
from infinity_daemon.frontends.cli.words import count
from infinity_daemon.paths import Paths

NO_DAEMON = f"It is not running, so providers and tool servers were not checked. {HOW_TO_START}"


@click.command()
@click.option("--repair", is_flag=True, help="First save what can be saved of damaged logs, and rebuild the index.")
@json_option
def doctor(repair: bool, as_json: bool) -> Exit:
    """Find faults, and name the cure for each.

    Checks settings, providers, tool servers, permissions, disk space and stores, from inside the daemon if it is
    running. It spends no tokens, and exits with 1 if it finds a fault.
    """
    paths = Paths.find()
    client = Client(paths.socket)
    checks: list[Any]
    try:
        repairs = client.repair_stores()["repairs"] if repair else []
        checks = client.doctor(current_folder())
        err.lines(mismatches(client.status()))
    except NotRunning:
        repairs, checks = _without_daemon(paths, repair)
    faults = sum(not check["ok"] for check in checks)
    if as_json:
        out.json({"ok": not faults, "checks": checks, "repairs": repairs})
    else:
        out.lines([("done ", "cyan"), "  ", sentence] for sentence in repairs)
        for check in checks:
            first, *rest = split_lines(check["detail"])
            out.line(
                ("ok   ", "green") if check["ok"] else ("FAULT", "red"), "  ", (check["name"], "bold"), ": ", first
            )
            out.lines([" " * 9, line] for line in rest)
        out.line(f"Found {count(faults, 'fault') if faults else 'no fault'}.")
    return Exit.ERROR if faults else Exit.OK


def _without_daemon(paths: Paths, repair: bool) -> tuple[list[str], list[Any]]:
    import asyncio

    from infinity_daemon.daemon.ops.doctor import examine_alone

    repairs, checks = asyncio.run(examine_alone(paths, repair=repair))
    return list(repairs), [{"name": "daemon", "ok": True, "detail": NO_DAEMON}, *(c.model_dump() for c in checks)]
