"""A stack on moto, on loopback, with what moto lacks: Lambda's polling, a Scheduler that fires, and a fake clock."""

import asyncio
import base64
import json
import logging
import os
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from unittest.mock import patch

import boto3
from aiohttp import web

from infinity_daemon.aws import AwsClient, CallbackHandler, QueueHandler, Stack, TimerHandler
from infinity_daemon.aws.resources import Resources
from infinity_daemon.aws.services import Aws, Refused
from infinity_daemon.errors import Unavailable
from infinity_daemon.testing import FakeClock
from infinity_daemon.tools.base import new_id

WRITES = ("put_item", "transact_write_items", "put_object", "send_message", "create_schedule")


@contextmanager
def moto_server():
    """Gives an `Aws` for a server on loopback. Meanwhile nothing in this process can find other credentials."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    variables |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_DEFAULT_REGION": "us-east-1"}
    variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull, "NO_PROXY": "127.0.0.1"}
    with patch.dict(os.environ, variables | {"AWS_SHARED_CREDENTIALS_FILE": os.devnull}, clear=True):
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        try:
            yield Aws(boto3.Session("dummy", "dummy"))
        finally:
            server.stop()


async def deploy(aws, callback_url=""):
    name = new_id()
    await aws.call(
        "dynamodb",
        "create_table",
        TableName=name,
        BillingMode="PAY_PER_REQUEST",
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("pk", "sk")],
        KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
    )
    await aws.call("s3", "create_bucket", Bucket=name)
    await aws.call("scheduler", "create_schedule_group", Name=name)
    queues = {}
    for kind in ("input", "output", "tool", "timer"):
        suffix, attributes = ("", {}) if kind == "timer" else (".fifo", {"FifoQueue": "true"})
        made = await aws.call("sqs", "create_queue", QueueName=f"{name}-{kind}{suffix}", Attributes=attributes)
        queues[f"{kind}_queue"] = made["QueueUrl"]
    return Resources(
        table=name,
        bucket=name,
        schedule_group=name,
        timer_queue_arn=f"arn:aws:sqs:us-east-1:123456789012:{name}-timer",
        dead_timers_arn=f"arn:aws:sqs:us-east-1:123456789012:{name}-dead",
        scheduler_role="arn:aws:iam::123456789012:role/scheduler",
        callback_url=callback_url,
        **queues,
    )


class Wire(Aws):
    """The way from the functions to moto. It counts requests, and `fault` may spoil a write."""

    def __init__(self, aws, clock):
        self.session, self._aws, self._clock = aws.session, aws, clock
        self._one_at_a_time = threading.Lock()  # moto's conditional writes can race.
        self.requests, self.delayed = Counter(), []
        self.written_bytes, self.read_bytes = [], []
        self.fault = lambda operation, parameters: None
        """Returns "throttle", "kill before", "kill after" or None."""
        self.is_killed = False

    def request(self, service, operation, parameters):
        with self._one_at_a_time:
            fault = self.fault(operation, parameters) if operation in WRITES and not self.is_killed else None
            if fault == "throttle":
                raise Refused(operation, {"Error": {"Code": "ThrottlingException", "Message": "Rate exceeded"}})
            self.is_killed |= fault == "kill before"
            if not self.is_killed:
                response = self._pass_on(service, operation, parameters)
            self.is_killed |= fault == "kill after"
            if self.is_killed:
                raise Unavailable("The function has been killed.")
            return response

    def _pass_on(self, service, operation, parameters):
        self.requests[operation] += 1
        if "DelaySeconds" in parameters:  # moto would wait in real time.
            assert 0 <= parameters["DelaySeconds"] <= 900
            self.delayed.append((self._clock.now() + parameters["DelaySeconds"], parameters["MessageBody"]))
            return {}
        response = self._aws.request(service, operation, parameters)
        if operation in ("put_item", "transact_write_items"):
            items = [put["Put"]["Item"] for put in parameters.get("TransactItems", ())] or [parameters["Item"]]
            self.written_bytes += [(operation, _size(item)) for item in items]
        elif operation in ("get_item", "query"):
            self.read_bytes.append(sum(map(_size, response.get("Items", [response.get("Item", {})]))))
        return response


def _size(item):
    return sum(len(name) + len(next(iter(value.values()))) for name, value in item.items())


class Cloud:
    """Use it with `async with`. `agent` is as for a `QueueHandler`."""

    def __init__(self, aws, agent):
        self.aws, self.agent, self.clock = aws, agent, FakeClock()
        self.wire = Wire(aws, self.clock)
        self.delivers_twice = False
        self.failed_batches = 0
        self._runners = []

    async def __aenter__(self):
        callback_url = await self.function_url(lambda event, seconds: self.callbacks.handle(event, seconds))
        self.resources = await deploy(self.aws, callback_url)
        self.stack = Stack(self.resources, self.wire, self.clock)
        self.outside = Stack(self.resources, self.aws, self.clock)
        """The same stack, with no faults."""
        self.client = AwsClient(self.outside)
        self.callbacks = CallbackHandler(self.outside)
        self.functions = {
            self.resources.input_queue: QueueHandler(self.stack, self.agent),
            self.resources.timer_queue: TimerHandler(self.stack),
        }
        return self

    async def __aexit__(self, *_):
        for runner in self._runners:
            await runner.cleanup()

    async def function_url(self, handle):
        async def serve(request):
            event = {
                "rawPath": request.raw_path,
                "headers": {name.lower(): value for name, value in request.headers.items()},
                "requestContext": {"domainName": request.host, "http": {"method": request.method}},
                "body": base64.b64encode(await request.content.read()).decode(),
                "isBase64Encoded": True,
            }
            response = await handle(event, 60)
            return web.json_response(text=response["body"].replace("https:", "http:"), status=response["statusCode"])

        self._runners.append(runner := web.ServerRunner(web.Server(serve)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/"

    async def settle(self):
        """Deliver batches until the queues are empty."""
        for _ in range(500):
            if not any([await self.deliver(url) for url in self.functions]):
                return
        raise AssertionError("The queues never become empty.")

    async def deliver(self, url):
        """Give one batch to a queue's function, as Lambda does. Returns False if there was none."""
        ask = {"QueueUrl": url, "MaxNumberOfMessages": 10, "AttributeNames": ["All"]}
        messages = (await self.aws.call("sqs", "receive_message", **ask)).get("Messages", ())
        names = {"messageId": "MessageId", "receiptHandle": "ReceiptHandle", "body": "Body", "attributes": "Attributes"}
        records = [{name: message[key] for name, key in names.items()} for message in messages]
        if not records:
            return False
        for _ in range(1 + self.delivers_twice):
            self.wire.is_killed = False
            answer = await self.functions[url].handle(json.loads(json.dumps({"Records": records})), 900)
        failed = [failure["itemIdentifier"] for failure in answer["batchItemFailures"]]
        self.failed_batches += bool(failed or self.wire.is_killed)
        for record in records:
            receipt = {"QueueUrl": url, "ReceiptHandle": record["receiptHandle"]}
            if self.wire.is_killed or record["messageId"] in failed:
                with suppress(Refused):  # The function has acknowledged it.
                    await self.aws.call("sqs", "change_message_visibility", VisibilityTimeout=0, **receipt)
            else:
                await self.aws.call("sqs", "delete_message", **receipt)
        await asyncio.sleep(0.002)  # moto shows a message again only in the next millisecond.
        return True

    async def schedules(self):
        group = {"GroupName": self.resources.schedule_group}
        listed = (await self.aws.call("scheduler", "list_schedules", **group))["Schedules"]
        return [await self.aws.call("scheduler", "get_schedule", Name=it["Name"], **group) for it in listed]

    async def advance(self, seconds):
        """Let that time pass, with each timer going off at its own."""
        end = self.clock.now() + seconds
        while True:
            await self.settle()
            timers = [(at, body, None) for at, body in self.wire.delayed]
            for schedule in await self.schedules():
                at = datetime.fromisoformat(schedule["ScheduleExpression"][3:-1]).replace(tzinfo=UTC).timestamp()
                timers.append((at, schedule["Target"]["Input"], schedule))
            at, body, schedule = min(timers, key=lambda timer: timer[0], default=(end + 1, None, None))
            self.clock.jump(max(min(at, end) - self.clock.now(), 0))
            if at > end:
                return
            if schedule is None:
                self.wire.delayed.remove((at, body))
            else:
                assert schedule["ActionAfterCompletion"] == "DELETE"
                await self.aws.call(
                    "scheduler", "delete_schedule", Name=schedule["Name"], GroupName=schedule["GroupName"]
                )
            await self.aws.call("sqs", "send_message", QueueUrl=self.resources.timer_queue, MessageBody=body)

    async def outputs(self):
        """The new outputs, each once."""
        return list({output.id: output async for output in self.client.outputs(0)}.values())
