"""Usage: FOLDER COUNT. Has that many DBOS workflows sleep for a day, and prints a line once all of them do.

The first run on a folder starts them. In a later one, DBOS recovers them by itself.
"""

import asyncio
import sys
from pathlib import Path

import uvloop
from dbos import DBOS

from scripts.benchmarks.runners.on_dbos import configure


async def main(folder: Path, count: int) -> None:
    is_new, asleep = not any(folder.iterdir()), set()

    @DBOS.workflow()
    async def sleeper(number: int) -> None:
        asleep.add(number)
        await DBOS.sleep_async(86_400)

    configure(folder)
    DBOS.launch()
    for number in range(count if is_new else 0):
        await DBOS.start_workflow_async(sleeper, number)
    while len(asleep) < count:
        await asyncio.sleep(0.01)
    print(len(asleep), flush=True)
    await asyncio.Event().wait()


uvloop.run(main(Path(sys.argv[1]), int(sys.argv[2])))
