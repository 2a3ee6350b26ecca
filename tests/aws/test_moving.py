"""A session moves from the daemon to AWS, and back."""

import base64
import io
import json

import pytest

from infinity_daemon import ToolsetLoader
from infinity_daemon.errors import Conflict, InfinityError, NotFound
from infinity_daemon.rap.client import RapServer
from tests.aws.cloud import Cloud
from tests.aws.test_stories import by_last_message, simple
from tests.daemon.conftest import clock, model, world  # noqa: F401
from tests.model_server import Call


async def test_a_sleeping_session_goes_to_aws_with_its_servers_state_wakes_there_and_returns(moto, world, model):  # noqa: F811
    async def stateful_server(event, _):
        if event["rawPath"] != "/migrate":
            tool = {"name": "t", "description": "t", "inputSchema": {"type": "object"}}
            toolset = {"name": "n", "endpoint": "http://127.0.0.1/", "tools": [tool], "needsMigration": True}
            return {"statusCode": 200, "body": json.dumps(toolset)}
        moves.append(json.loads(base64.b64decode(event["body"])))
        return {"statusCode": 500 if len(moves) == 1 else 200, "body": "{}"}

    moves = []
    model.queue(Call("sleep", seconds=7200))
    await (session := await world.session("Wait.")).becomes("waiting")
    async with world.http.get(f"/v1/sessions/{session.id}/export") as response:
        export = await response.read()
    await world.ok("DELETE", f"/sessions/{session.id}")

    async with Cloud(moto, simple(by_last_message())) as cloud, ToolsetLoader() as loader:
        client = cloud.client
        twins = {RapServer(loader, await cloud.function_url(stateful_server)): "http://127.0.0.1/twin"}
        for lines, words in [(export[:-20], "damaged|cut short"), (export, "did not move its state")]:
            with pytest.raises(InfinityError, match=words):
                await client.import_session(io.BytesIO(lines), twins)
            with pytest.raises(NotFound):
                await client.status(session.id)
        assert await client.import_session(io.BytesIO(export), twins) == session.id
        assert moves[-1] == {"session_id": session.id, "destination_url": "http://127.0.0.1/twin"}
        with pytest.raises(Conflict):
            await client.import_session(io.BytesIO(export))
        await client.resume(session.id)
        await cloud.advance(7200)
        assert [output.text for output in await cloud.outputs()] == ["Fine."]

        export = b"".join([piece async for piece in client.export(session.id, twins)])
        assert len(moves) == 3
    await world.ok("POST", f"/sessions/import?cwd={world.project}", export)
    assert "Fine." in (await session.ask("And now?")).text
