"""`infinity web`: switch the web console on or off."""

import sys
import webbrowser
from pathlib import Path

import click

from infinity_daemon.frontends.cli.launch import started_client
from infinity_daemon.frontends.cli.terminal import err, out


@click.command()
@click.option("--print-url", is_flag=True, help="Print the address with its token, and open no browser.")
@click.option("--stop", is_flag=True, help="Close the console's port, and void its token.")
def web(print_url: bool, stop: bool) -> None:
    """Open the web console in your browser."""
    if print_url and stop:
        raise click.UsageError("Give --print-url or --stop, not both.")
    client = started_client()
    if stop:
        client.close_console()
        err.line("The console is off.")
        return
    console = client.open_console()
    if print_url:
        sys.stdout.write(console["url"] + "\n")
    # Other users can read a command line, so the browser is given a private file that leads to the address.
    elif webbrowser.open(Path(console["launcher"]).as_uri()):
        out.line("The console is opening in your browser. If it does not, `infinity web --print-url` has its address.")
    else:
        err.line("There is no browser to open. Visit this address, and keep it to yourself:")
        sys.stdout.write(console["url"] + "\n")
