"""`infinity run` with no daemon running."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from infinity_daemon.paths import Paths
from scripts.benchmarks.harness import Bench, alternate, timed
from scripts.benchmarks.processes import INFINITY, SERVERS, server
from scripts.benchmarks.workload import check
from tests.model_server import KEY

LITTLE_MORE = ("<=", 1.25)
SETTINGS = """
default_model = "{sdk}/{model}"
providers.{sdk}.base_url = "{url}"
"""


async def cold_start(bench: Bench) -> None:
    """`infinity run "hello"` with no daemon running, against a Python that only imports the model's SDK."""
    url = await server(bench, *SERVERS, "apis")
    for sdk, model, base_url in (("anthropic", "claude-sonnet-4-5", url), ("openai", "gpt-5", f"{url}/v1")):
        settings = SETTINGS.format(sdk=sdk, model=model, url=base_url)
        works = {
            f"import {sdk}": partial(_import_alone, bench, sdk),
            f"run with {sdk}": partial(_first_run, bench, settings),
        }
        bench.compare(await alternate(bench.size(7, 3), works), "ms", LITTLE_MORE)


async def _import_alone(bench: Bench, sdk: str) -> float:
    cost = await timed(_output_of(bench, sys.executable, "-c", f"import {sdk}"))
    return cost.ms


async def _first_run(bench: Bench, settings: str) -> float:
    home = bench.folder()
    Path(Paths.under(home).settings).write_text(settings)
    variables = {"INFINITY_HOME": str(home), "ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}

    async def run() -> None:
        check("the answer", await _output_of(bench, INFINITY, "run", "hello", **variables), "ok\n")

    try:
        cost = await timed(run())
    finally:
        await _output_of(bench, INFINITY, "shutdown", "--json", **variables)
    return cost.ms


async def _output_of(bench: Bench, *command: str | Path, **variables: str) -> str:
    environment = bench.environment(**variables)
    return subprocess.check_output(command, env=environment, cwd=bench.folder(), stdin=subprocess.DEVNULL, text=True)
