"""Documents."""

from functools import partial

from infinity_daemon.rap.server import ToolServer
from infinity_daemon.workspace.__main__ import served_tools
from scripts.benchmarks.harness import SAME, Bench, Cost, alternate, timed
from scripts.benchmarks.tools import calling_directly
from scripts.benchmarks.workload import check
from tests.documents.making import long_pdf


async def pdf(bench: Bench) -> None:
    """`read_file` of the middle page of a 500-page PDF, against that of a 5-page PDF."""
    for page_count in (5, 500):
        (bench.scratch / f"{page_count}.pdf").write_bytes(long_pdf(page_count))
    tools = served_tools(str(bench.scratch), (), (), sandbox=False)
    server = await bench.exits.enter_async_context(ToolServer("workspace", tools))
    call = await bench.exits.enter_async_context(calling_directly(server.url))

    async def read_middle_page(page_count: int) -> None:
        page = page_count // 2 + 1
        text = await call("read_file", path=f"{page_count}.pdf", offset=page, limit=1)
        check("a page", text.splitlines()[1], f"Leaf {page}.")

    async def measure(page_count: int) -> Cost:
        return await timed(read_middle_page(page_count))

    bench.report("the first read, which starts the child process", (await measure(5)).ms, "ms")
    costs = await alternate(bench.size(101, 11), {"of 5 pages": partial(measure, 5), "of 500": partial(measure, 500)})
    bench.compare({name: cost.ms for name, cost in costs.items()}, "ms", SAME)
