"""Run many seeds, and tell which promises broke and how often each feature and fault occurred."""

import time
import warnings
from collections import Counter, defaultdict
from multiprocessing import Pool

import click

from tests.simulation.runs import Run

# A process that is killed leaves coroutines behind that it never started.
warnings.filterwarnings("ignore", "coroutine .* was never awaited")


def outcome(seed):
    run = Run(seed)
    return seed, run.broken, run.counts


@click.command()
@click.argument("count", type=click.IntRange(1), default=1_000)
@click.option("--start", type=click.IntRange(0), default=0, help="The first seed.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes to use.")
def main(count, start, jobs):
    """Simulate COUNT seeds. A single seed prints its trace, and so does the first that fails."""
    began, totals, seeds_with, failures = time.monotonic(), Counter(), Counter(), defaultdict(list)
    with Pool(jobs) as pool:
        for seed, broken, counts in pool.imap(outcome, range(start, start + count), 20):
            totals.update(counts)
            seeds_with.update(counts.keys())
            if count == 1 or (broken and not failures):
                click.echo(Run(seed).report())
            for promise in broken:
                failures[promise].append(seed)
    if count > 1:
        click.echo(f"\n{'':45}{'times':>10}{'seeds':>8}")
        for name in sorted(totals):
            click.echo(f"{name:45}{totals[name]:10,}{seeds_with[name]:8,}")
    failed = len({seed for seeds in failures.values() for seed in seeds})
    click.echo(f"\nSeeds {start} to {start + count - 1}: {failed:,} failed, in {time.monotonic() - began:.1f} s.")
    for promise, seeds in failures.items():
        click.echo(f"{len(seeds):6,} broke '{promise}', such as {seeds[:6]}")
    if failures and count > 1:
        click.echo("To see one: scripts/simulate 1 --start SEED")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main(prog_name="scripts/simulate")
