"""`infinity web`: switches the web console on or off."""

import click

from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.terminal import stderr, stdout


@click.command()
@click.option("--print-url", is_flag=True, help="Print the address with its token, and open no browser.")
@click.option("--public", is_flag=True, help="Print the public address with its token, for another device.")
@click.option("--stop", is_flag=True, help="Close the console's port, and void its token.")
def web(print_url: bool, public: bool, stop: bool) -> None:
    """Open the web console in your browser."""
    if (print_url or public) and stop:
        raise click.UsageError("Give --print-url or --stop, not both.")
    client = connect_or_start()
    if stop:
        client.close_console()
        stderr.line("The console is off.")
        return
    console = client.open_console()
    if public:
        if console["public_url"] is None:
            raise BadInput("The console has no public address. Set port and public_url under [console] in config.toml.")
        stdout.line(console["public_url"])
    elif print_url:
        stdout.line(console["url"])
    # Other users can read a command line, so the browser is given a private file that leads to the address.
    elif _open_in_browser(console["launcher"]):
        stdout.line(
            "The console is opening in your browser. If it does not, `infinity web --print-url` has its address."
        )
    else:
        stderr.line("There is no browser to open. Visit this address, and keep it to yourself:")
        stdout.line(console["url"])


def _open_in_browser(path: str) -> bool:
    """Have the user's browser open a file. Returns False if there is none."""
    import webbrowser
    from pathlib import Path

    return webbrowser.open(Path(path).as_uri())
