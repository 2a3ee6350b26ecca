"""`Queue`: an SQS queue whose messages are JSON of any size."""

import json

from infinity_daemon.aws.bucket import Bucket
from infinity_daemon.aws.services import Aws, Json
from infinity_daemon.tools.base import new_id

LARGEST_BODY_BYTES = 250_000
"""A message may have 1 MiB, but ten of them must fit in Lambda's event of 6 MB, as strings within JSON."""
LONGEST_GROUP = 128
LONGEST_DELAY_SECONDS = 900
LONGEST_WAIT_SECONDS = 20
OBJECT_MARK = "s3:"


class Queue:
    def __init__(self, aws: Aws, url: str, bucket: Bucket) -> None:
        self._aws = aws
        self._url = url
        self._bucket = bucket

    async def send(self, data: Json, *, group: str) -> None:
        """Add a message to a FIFO queue. Groups whose names differ only after 128 characters become one."""
        # SQS would drop a repeat for five minutes, but an input that looks like the last one may be a new one.
        body = await self._body_for(data)
        fields = {"MessageGroupId": group[:LONGEST_GROUP], "MessageDeduplicationId": new_id()}
        await self._call("send_message", MessageBody=body, **fields)

    async def send_later(self, data: Json, seconds: int) -> None:
        """Add a message to a standard queue, since a FIFO queue has no delay for one message."""
        await self._call("send_message", MessageBody=await self._body_for(data), DelaySeconds=seconds)

    async def _body_for(self, data: Json) -> str:
        body = json.dumps(data)  # This is ASCII. SQS refuses some characters that JSON may hold unescaped.
        if len(body) <= LARGEST_BODY_BYTES:
            return body
        key = f"messages/{new_id()}"
        await self._bucket.put(key, body.encode())
        return OBJECT_MARK + key

    async def json_of(self, body: str) -> str | bytes:
        """Return the JSON that a message stands for."""
        return await self._bucket.get(body.removeprefix(OBJECT_MARK)) if body.startswith(OBJECT_MARK) else body

    async def receive(self, wait_seconds: int) -> list[Json]:
        page = await self._call("receive_message", MaxNumberOfMessages=1, WaitTimeSeconds=wait_seconds)
        return list(page.get("Messages", ()))

    async def acknowledge(self, receipt: str) -> None:
        await self._call("delete_message", ReceiptHandle=receipt)

    async def give_back(self, receipt: str, seconds: int) -> None:
        """Have a message that was received come again after that long."""
        await self._call("change_message_visibility", ReceiptHandle=receipt, VisibilityTimeout=seconds)

    async def _call(self, operation: str, **parameters: object) -> Json:
        return await self._aws.call("sqs", operation, QueueUrl=self._url, **parameters)
