import asyncio
import sys
from subprocess import PIPE

from tests.model_server import Call
from tests.test_docs import CLIENT_PAGE, program


async def test_the_examples_of_the_clients_page_run(infinity, model):
    model.queue("Nothing yet.")
    model.queue(Call("deploy", version="1"), "Version 1 is live.")
    model.queue(Call("deploy", version="2"), "I was not allowed to.")
    model.queue("One of two went out.")
    await infinity.serve()
    examples = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program(CLIENT_PAGE.read_text()), cwd=infinity.project, env=infinity.env, stdout=PIPE
    )
    printed, _ = await examples.communicate()
    assert examples.returncode == 0
    for text in ("Nothing yet.", "Version 1 is live.", "Declined: Run", "I was not allowed", "One of two went out."):
        assert text in printed.decode()
    results = [message["text"] for message in infinity.client.history(infinity.newest) if message["role"] == "tool"]
    assert results[0] == "shipped 1"
    assert "denied" in results[1]
