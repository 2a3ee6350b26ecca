import click

from infinity_daemon.paths import Paths


@click.command()
def serve() -> None:
    """Run the daemon in the foreground."""
    from infinity_daemon.daemon import main

    main.serve(Paths.find())
