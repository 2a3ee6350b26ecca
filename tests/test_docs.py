"""The ```python blocks of each page run in order, as one program, in a scratch folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]
CLIENT_PAGE = ROOT / "docs/client.md"  # It needs a daemon, which tests/client/test_page.py gives it.
RUNNER = """
import ast, asyncio, sys
code = compile(sys.stdin.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if awaitable := eval(code):
    asyncio.run(awaitable)
"""


def program(text):
    """Blank lines stand in for the prose, so that a traceback names lines of the page."""
    source = ""
    for block in BLOCK.finditer(text):
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


@pytest.mark.parametrize("page", [page for page in PAGES if page != CLIENT_PAGE], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request):
    # None of the user's keys or settings reach an example.
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "INFINITY_HOME": str(tmp_path / "home")}
    command, source = [sys.executable, "-c", RUNNER, page], program(page.read_text())
    if "DATABASE_URL" in source:
        env["DATABASE_URL"] = request.getfixturevalue("database")
    done = subprocess.run(command, input=source, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
