"""How long the web console's screens take to open in headless Chromium. The daemons run here, on fake clocks."""

import asyncio
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from playwright.async_api import Browser, Page, async_playwright

from infinity_daemon.stores.files.disk import Disk
from scripts.benchmarks.commands import TWICE
from scripts.benchmarks.harness import ROOT, Bench, alternate
from scripts.benchmarks.jobs import SUMMARY, daemon_with
from scripts.benchmarks.workload import WrongAnswer, check
from tests.model_server import Call, Fail
from tests.web.conftest import FLAGS
from tests.world import Session, World, until

FEW = 10
JOB = "busy"
SESSION = f"job-{JOB}"
MINUTES_BETWEEN_RUNS = 4
"""So 10,000 runs take 28 days, and none has been pruned."""
FACT = "Invoices are filed by year."
TROUBLE = "The model has refused this."
WHEN_SHOWN = """async ({ address, contents }) => {
  const start = address ? performance.now() : 0;
  if (address) location.hash = address;
  const has = ([selector, text, least]) =>
    [...document.querySelectorAll(selector)].filter((node) => node.textContent.includes(text)).length >= least;
  await new Promise((resolve, reject) => {
    const observer = new MutationObserver(look);
    function look() {
      if (contents.every(has)) resolve(observer.disconnect());
    }
    observer.observe(document, { subtree: true, childList: true, characterData: true });
    setTimeout(() => reject(Error(`The page lacks ${JSON.stringify(contents.filter((one) => !has(one)))}`)), 60_000);
    look();
  });
  document.body.getBoundingClientRect(); // Lays the page out. To wait for its paint would round the time up to frames.
  return performance.now() - start;
}"""
"""Gives the milliseconds until the page has those contents: from going to `address`, or else from the page's start."""


class Content(NamedTuple):
    """At least that many elements that match the selector and have the text."""

    selector: str
    text: str = ""
    least: int = 1


class Screen(NamedTuple):
    address: str
    contents: list[Content]


class Opening(NamedTuple):
    load_ms: float
    click_ms: float


def screens(jobs: int, runs: int) -> dict[str, Screen]:
    """Return each screen, with what it must show. A list has a full first page, if there is that much."""
    latest_run = Content(f'main a[href="#/s/{SESSION}.{runs}"]')
    trouble = Content("main .asking", TROUBLE)
    return {
        "Home": Screen("#/", [trouble, latest_run]),
        "Inbox": Screen("#/inbox", [trouble]),
        "Jobs": Screen("#/jobs", [Content("main .job", JOB), Content("main .job", "Last run", min(jobs, 20))]),
        "a job": Screen(f"#/job/{JOB}", [latest_run, Content("main .run", SUMMARY, min(runs, 20))]),
        "its session": Screen(f"#/s/{SESSION}", [Content("main .message.assistant", SUMMARY)]),
        "its timeline": Screen(f"#/s/{SESSION}/timeline", [latest_run, Content("main .lane", least=1 + min(runs, 50))]),
        "its changes": Screen(
            f"#/s/{SESSION}/changes",
            [Content("main .change", f"report-{runs}.txt"), Content("main .change", "added", min(runs, 100))],
        ),
        "Memory": Screen("#/memory", [Content("main .entry", FACT)]),
        "Usage": Screen("#/usage", [Content("main td", "test/one"), Content(f'main a[href="#/s/{SESSION}"]')]),
    }


async def _daemon_after(bench: Bench, jobs: int, runs: int) -> World:
    """Start a daemon in which one job has written a file in each of its runs, and the others have run once."""
    others = {f"other-{number}": {"task": "Look.", "every": "300d"} for number in range(1, jobs)}
    busy = {"task": "Write a report.", "every": f"{MINUTES_BETWEEN_RUNS}m"}
    with patch.object(Disk, "sync", lambda *_: None), patch.object(Disk, "sync_folder", lambda *_: None):
        world = await bench.exits.enter_async_context(daemon_with(bench, {JOB: busy, **others}))
        await Session(world, SESSION).say("What do you do?")
        await Session(world, SESSION).says(SUMMARY)
        for number in range(1, runs + 1):
            world.model.requests.clear()
            world.model.queue(Call("write_file", path=f"report-{number}.txt", content="All is well."))
            await world.clock.advance(minutes=MINUTES_BETWEEN_RUNS)
            if number == runs - 1:  # So Home has a story for each of the sessions that were active last.
                await until(partial(_has_run, world, JOB, number))
                for name in others:
                    await world.ok("POST", f"/jobs/{name}/run")
                    await until(partial(_has_run, world, name, 1))
        await until(partial(_has_run, world, JOB, runs))
        check("runs", (await world.ok("POST", f"/jobs/{JOB}/pause"))["runs"], runs)
    await world.ok("POST", "/memory", {"text": FACT})
    world.model.queue(Fail(400, TROUBLE))
    await (await world.session("Hello.")).becomes("failed")
    return world


async def _has_run(world: World, job: str, runs: int) -> bool:
    await world.clock.advance()
    return (await world.ok("GET", f"/jobs/{job}"))["runs"] >= runs


async def _browser(bench: Bench) -> Browser:
    finder = await asyncio.create_subprocess_exec(ROOT / "scripts/browser", "--find", stdout=asyncio.subprocess.PIPE)
    chromium = (await finder.communicate())[0].decode().strip()
    if not chromium:
        raise WrongAnswer("There is no Chromium. Install it, or set CHROMIUM to its path.")
    playwright = await bench.exits.enter_async_context(async_playwright())
    return await bench.exits.enter_async_context(await playwright.chromium.launch(executable_path=chromium, args=FLAGS))


async def _open(world: World, page: Page, url: str, screen: Screen) -> Opening:
    """Load the page at a screen. Then leave that, and come back as a click does. No thread is in memory before."""
    sidebar = Content('.sidebar .rows[aria-busy="false"] .row', least=FEW)
    await world.clock.advance(minutes=2)
    await page.goto(url + screen.address, wait_until="commit")
    load_ms = await page.evaluate(WHEN_SHOWN, {"contents": [*screen.contents, sidebar]})
    await page.evaluate(WHEN_SHOWN, {"address": "#/new-job", "contents": [Content("main .field")]})
    await asyncio.sleep(0.1)  # The daemon notices that the screen's stream has closed.
    await world.clock.advance(minutes=2)
    click_ms = await page.evaluate(WHEN_SHOWN, screen._asdict())
    await page.goto("about:blank")
    return Opening(load_ms, click_ms)


async def console(bench: Bench) -> None:
    """Opening each screen of the web console, with 1,000 jobs and 10,000 runs of one against ten of each."""
    browser = await _browser(bench)
    errors: list[Exception] = []
    consoles = {}
    for jobs, runs in ((FEW, FEW), (bench.size(1_000, 30), bench.size(10_000, 120))):
        world = await _daemon_after(bench, jobs, runs)
        url = (await world.ok("PUT", "/console"))["url"]
        page = await browser.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(url)
        await page.wait_for_selector(".sidebar .row")
        await page.goto("about:blank")
        consoles[jobs, runs] = partial(_open, world, page, url.partition("#")[0])
    for name in screens(FEW, FEW):
        works = {size: partial(open_screen, screens(*size)[name]) for size, open_screen in consoles.items()}
        openings = await alternate(bench.size(5, 1), works)
        for way, times in zip(("loaded", "clicked"), zip(*openings.values(), strict=True), strict=True):
            names = [f"{name}, {way}, {jobs:,} jobs and {runs:,} runs" for jobs, runs in openings]
            bench.compare(dict(zip(names, times, strict=True)), "ms", TWICE)
    check("errors in the page", errors, [])
