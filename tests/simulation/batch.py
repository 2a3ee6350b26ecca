"""Run many seeds, and tell which promises broke and how often each feature and fault occurred."""

import time
import warnings
from collections import Counter, defaultdict
from functools import partial
from multiprocessing import Pool

import click

from tests.simulation.runs import Run, with_jobs

# A process that is killed leaves coroutines behind that it never started.
warnings.filterwarnings("ignore", "coroutine .* was never awaited")


def outcome(simulate, seed):
    run = simulate(seed)
    return seed, run.broken, run.counts


@click.command()
@click.argument("count", type=click.IntRange(1), default=1_000)
@click.option("--start", type=click.IntRange(0), default=0, help="The first seed.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes to use.")
@click.option("--named-jobs", is_flag=True, help="Give every world named jobs.")
def main(count, start, jobs, named_jobs):
    """Simulate COUNT seeds. A single seed prints its trace, and so does the first that fails."""
    began, totals, seeds_with, failures = time.monotonic(), Counter(), Counter(), defaultdict(list)
    simulate = with_jobs if named_jobs else Run
    with Pool(jobs) as pool:
        for seed, broken, counts in pool.imap(partial(outcome, simulate), range(start, start + count), 20):
            totals.update(counts)
            seeds_with.update(counts.keys())
            if count == 1 or (broken and not failures):
                click.echo(simulate(seed).report())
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
        click.echo("To see one, give the same options with 1 and --start SEED.")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main(prog_name="scripts/simulate")
