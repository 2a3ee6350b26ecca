"""The template, the example agent and the package."""

import asyncio
import runpy
import subprocess
import sys
from dataclasses import asdict, fields
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

from packaging.requirements import Requirement

from infinity_daemon.aws.resources import Resources
from tests.aws.cloud import Cloud
from tests.model_server import Call, ModelServer

FOLDER = Path(__file__).parents[2] / "config/aws"
LARGEST_PACKAGE_BYTES = 250 * 2**20


def test_the_template_passes_cfn_lint_and_names_every_resource(moto):
    linter = Path(sys.executable).with_name("cfn-lint")
    done = subprocess.run([linter, FOLDER / "template.yaml"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    variables, _, outputs = (FOLDER / "template.yaml").read_text().partition("\nOutputs:")
    for field in fields(Resources):
        assert f"INFINITY_{field.name.upper()}:" in variables
        assert f"  {field.name.title().replace('_', '')}:" in outputs


def test_the_package_fits_in_a_function():
    seen, left = set(), [Requirement("infinity-daemon[aws]")]
    while left:
        wanted = left.pop()
        for extra in {(wanted.name, extra) for extra in ("", *wanted.extras)} - seen:
            seen.add(extra)
            needs = map(Requirement, metadata.requires(wanted.name) or ())
            left += [need for need in needs if need.marker is None or need.marker.evaluate({"extra": extra[1]})]
    files = {file.locate() for name, _ in seen for file in metadata.files(name) if file.suffix != ".pyc"}
    files |= set((FOLDER.parents[1] / "infinity_daemon").rglob("*.py"))
    assert 2**20 < sum(file.stat().st_size for file in files) < LARGEST_PACKAGE_BYTES


async def test_the_example_agent_refunds_an_order_through_its_rap_function(moto, monkeypatch):
    async with ModelServer() as model, Cloud(moto, None) as cloud:
        for name, value in asdict(cloud.resources).items():
            monkeypatch.setenv(f"INFINITY_{name.upper()}", value)
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", model.url)
        monkeypatch.setenv("MODEL", "global.anthropic.claude-sonnet-5-6")
        example = runpy.run_path(FOLDER / "agent.py")
        context = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)

        def as_lambda_does(handler):
            return SimpleNamespace(handle=lambda event, _: asyncio.to_thread(handler, event, context))

        monkeypatch.setenv("TOOLS_URL", await cloud.function_url(as_lambda_does(example["tools"]).handle))
        cloud.functions = {
            cloud.resources.input_queue: as_lambda_does(example["steps"]),
            cloud.resources.tool_queue: as_lambda_does(example["tools"]),
        }
        model.queue(Call("refund", order="17"), "It is paid back.")
        await cloud.client.send("shop", "Refund 17.")
        await cloud.settle()
        (prompt,) = await cloud.outputs()
        await cloud.client.answer(prompt.id, 0)
        await cloud.settle()
        assert [output.text for output in await cloud.outputs()] == ["It is paid back."]
        assert "Order 17 is refunded." in model.requests[-1].last
