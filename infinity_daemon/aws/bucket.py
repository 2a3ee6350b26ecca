"""`Bucket`: the S3 bucket, which has files and whatever is too large for an item or a message."""

from infinity_daemon.aws.services import Aws, Refused
from infinity_daemon.errors import NotFound


class Bucket:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    async def put(self, key: str, data: bytes) -> None:
        await self._aws.call("s3", "put_object", Bucket=self._name, Key=key, Body=data)

    async def get(self, key: str) -> bytes:
        """Return an object. Raises NotFound."""
        try:
            return bytes((await self._aws.call("s3", "get_object", Bucket=self._name, Key=key))["Body"])
        except Refused as error:
            if "NoSuchKey" in error.reasons:
                raise NotFound(f"The bucket has no {key[:200]}.") from None
            raise

    async def keys(self, prefix: str) -> list[str]:
        """Return the keys that start so, in order."""
        keys: list[str] = []
        more: dict[str, str] = {}
        while True:
            page = await self._aws.call("s3", "list_objects_v2", Bucket=self._name, Prefix=prefix, **more)
            keys += [item["Key"] for item in page.get("Contents", ())]
            if not page["IsTruncated"]:
                return keys
            more = {"ContinuationToken": page["NextContinuationToken"]}

    async def delete_all(self, prefix: str) -> None:
        for key in await self.keys(prefix):
            await self._aws.call("s3", "delete_object", Bucket=self._name, Key=key)
