"""What the record of changes costs."""

import subprocess
from functools import partial
from itertools import count

from infinity_daemon import ThreadHandle, UndoRequest, Workspace
from scripts.benchmarks.harness import Bench, Cost, alternate, disk_mb, timed
from scripts.benchmarks.library import builder
from scripts.benchmarks.tools import plant_repository
from scripts.benchmarks.workload import check, order


async def recording(bench: Bench) -> None:
    """A turn that writes a file, and one that runs a command, among 50,000 files: with the record and without."""
    root = bench.folder()
    files = bench.size(50_000, 2_000)
    plant_repository(root, files)

    async def git(*arguments: str) -> None:
        command = ["git", "-c", "user.name=a", "-c", "user.email=", "-c", "gc.auto=0", *arguments]
        subprocess.run(command, cwd=root, env=bench.environment(), capture_output=True, check=True)

    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        await git(*arguments)
    records = bench.folder()
    threads: dict[str, ThreadHandle] = {}
    for name, place in {"unrecorded": None, "recorded": records}.items():
        system = builder(bench.folder()).allow("run_command").build_local()
        system.add_feature(workspace := Workspace(system, records=place))
        await bench.exits.enter_async_context(system)
        threads[name] = await system.launch(system.metadata_for(str(root)))
    numbers = count()

    async def write(name: str) -> Cost:
        text = order("write_file", path=f"{name}.py", content=f"{next(numbers)}\n" * 300)
        return await timed(threads[name].ask(text))

    async def run(name: str, command: str = "") -> Cost:
        text = order("run_command", command=command or f"echo {next(numbers)} > package0/module0/file0.py")
        return await timed(threads[name].ask(text))

    costs = await alternate(bench.size(201, 11), {f"write_file, {name}": partial(write, name) for name in threads})
    bench.compare({name: cost.ms for name, cost in costs.items()}, "ms", ("<=", 1.1))
    bench.report("the first command, which copies the folder", (await run("recorded")).ms, "ms")
    works = {name: partial(run, name) for name in threads} | {"git": lambda: timed(git("status"))}
    costs = await alternate(bench.size(11, 3), works)
    added_ms = costs["recorded"].ms - costs["unrecorded"].ms
    bench.compare({"git status": costs["git"].ms, "added to a command": added_ms}, "ms", ("<=", 2))
    bench.report("the record", disk_mb(records), "MB")

    await run("recorded", "rm -r package1")
    undoing = workspace.changes.undo(UndoRequest(id=threads["recorded"].id, paths=("package1",)))
    cost = await timed(undoing)
    restored = sum(1 for _ in root.glob("package1/*/*"))
    check("restored files", restored, min(files - 1250, 1250))
    bench.report("undo, for each deleted file", cost.ms / restored, "ms")
