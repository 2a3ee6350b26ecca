import asyncio

import pytest

from tests.faults.cluster import cluster


@pytest.mark.usefixtures("postgres")  # It skips the test if none is installed. The one that crashes is another.
async def test_a_kill_a_pause_and_a_database_crash_lose_nothing_repeat_nothing_and_keep_order(tmp_path):
    async with cluster(tmp_path, seed=0, takeover_seconds=2, serve_works=False) as run:
        await run.work(30)
        await asyncio.gather(run.kill(run.workers[0]), run.pause(run.workers[1]))
        await run.work(30)
        await run.crash_database(seconds=1)
    assert run.faults == []
    hits = [f"tickets hit by {fault}" for fault in ("kills", "long pauses", "database crashes")]
    proofs = [*hits, "outcomes unknown", "nodes that woke to find their threads gone", "messages followed on streams"]
    assert [name for name in (*proofs, *(f"calls of {tool}" for tool in run.tools)) if not run.figures[name]] == []
