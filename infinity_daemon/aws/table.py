"""`Table`: the DynamoDB table, as items of bytes of any size. Each has an owner, which is its partition, and a name."""

from collections.abc import AsyncIterator

from infinity_daemon.aws.bucket import Bucket
from infinity_daemon.aws.services import Aws, Json, Refused
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.stores.base import file_name

LARGEST_DATA_BYTES = 350_000
"""An item holds 400 KB, with its key."""
LAST_CHARACTER = "\U0010ffff"
IS_NEW = {"ConditionExpression": "attribute_not_exists(pk)"}


def key_of(owner: str, name: str) -> Json:
    return {"pk": {"S": owner}, "sk": {"S": name}}


def name_of(item: Json) -> str:
    return str(item["sk"]["S"])


def folder_of(owner: str) -> str:
    """Return the start of the keys of all that an owner has in the bucket."""
    return f"stored/{owner}/"


class Table:
    def __init__(self, aws: Aws, name: str, bucket: Bucket) -> None:
        self._aws = aws
        self._name = name
        self._bucket = bucket

    async def item(self, owner: str, name: str, data: bytes, *, object_name: str | None = None) -> Json:
        """Return an item for that data. What is too large is stored in the bucket first, by default under its hash."""
        if len(data) <= LARGEST_DATA_BYTES:
            return key_of(owner, name) | {"bytes": {"B": data}}
        key = f"{folder_of(owner)}large/{object_name or file_name(data)}"
        await self._bucket.put(key, data)
        return key_of(owner, name) | {"object_key": {"S": key}}

    async def data_of(self, item: Json) -> bytes:
        if "bytes" in item:
            return bytes(item["bytes"]["B"])
        try:
            return await self._bucket.get(item["object_key"]["S"])
        except NotFound as error:  # It must not be taken for a thread that was never there.
            raise Damaged(f"{error} Restore it, since {name_of(item)} is kept there.") from None

    async def get(self, owner: str, name: str) -> Json | None:
        return (await self._call("get_item", Key=key_of(owner, name), ConsistentRead=True)).get("Item")

    async def between(self, owner: str, first: str, last: str, limit: int | None = None) -> AsyncIterator[Json]:
        """Yield the items with names from `first` to `last`, in order. One answer has at most 1 MB of them."""
        query: Json = {
            "KeyConditionExpression": "pk = :owner AND sk BETWEEN :first AND :last",
            "ExpressionAttributeValues": {":owner": {"S": owner}, ":first": {"S": first}, ":last": {"S": last}},
            "ConsistentRead": True,
        }
        while limit is None or limit > 0:
            page = await self._call("query", **query, **({"Limit": limit} if limit else {}))
            for item in page["Items"]:
                yield item
            if "LastEvaluatedKey" not in page:
                return
            query["ExclusiveStartKey"] = page["LastEvaluatedKey"]
            limit = limit and limit - len(page["Items"])

    async def names(self, owner: str, prefix: str) -> list[str]:
        return [name_of(item) async for item in self.between(owner, prefix or " ", prefix + LAST_CHARACTER)]

    async def put(self, item: Json, condition: Json | None = None) -> bool:
        """Store an item, and return True, unless the condition fails."""
        try:
            await self._call("put_item", Item=item, **(condition or {}))
        except Refused as error:
            if not error.is_failed_condition:
                raise
            return False
        return True

    async def put_both(self, item: Json, guard: Json, condition: Json) -> bool:
        """Store two items, and return True, or else neither, since the condition on `guard` fails."""
        puts = [{"Item": guard, **condition}, {"Item": item}]
        writes = [{"Put": {"TableName": self._name, **put}} for put in puts]
        try:
            await self._aws.call("dynamodb", "transact_write_items", TransactItems=writes)
        except Refused as error:
            if not error.is_failed_condition:
                raise
            return False
        return True

    async def delete(self, owner: str, name: str) -> None:
        await self._call("delete_item", Key=key_of(owner, name))

    async def _call(self, operation: str, **parameters: object) -> Json:
        return await self._aws.call("dynamodb", operation, TableName=self._name, **parameters)
