"""`Aws`: every request to AWS, made by boto3 in a thread, with its failures as our errors."""

import threading
from functools import partial
from typing import Any

from infinity_daemon.errors import Unavailable
from infinity_daemon.tools.blocking import run_in_thread

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError as error:
    raise ImportError('This needs the extra "aws". In a clone, run: pip install ".[aws]"') from error

CONFIG = Config(retries={"mode": "standard"}, connect_timeout=5, read_timeout=30, max_pool_connections=32)
Json = dict[str, Any]


class Refused(Unavailable):
    """AWS has answered with an error. A caller that expects one looks at its `reasons`."""

    def __init__(self, operation: str, response: Json) -> None:
        error = response["Error"]
        super().__init__(f"AWS refused {operation} with {error.get('Code')}: {error.get('Message')}")
        self.reasons = {error.get("Code"), *(reason.get("Code") for reason in response.get("CancellationReasons", ()))}

    @property
    def is_failed_condition(self) -> bool:
        return bool(self.reasons & {"ConditionalCheckFailed", "ConditionalCheckFailedException"})


class Aws:
    def __init__(self, session: Any = None) -> None:
        """`session` is one of boto3's. By default, the region and the credentials are found as boto3 finds them."""
        self.session = session or boto3.Session()
        self._clients: dict[str, Any] = {}
        self._making_client = threading.Lock()  # Clients may be shared by threads, but a session may not.

    async def call(self, service: str, operation: str, **parameters: Any) -> Json:
        """Make one request. Raises Unavailable, after which a write may or may not have been made."""
        return await run_in_thread(partial(self.request, service, operation, parameters))

    def request(self, service: str, operation: str, parameters: Json) -> Json:
        try:
            response: Json = getattr(self._client(service), operation)(**parameters)
            if operation == "get_object":
                response["Body"] = response["Body"].read()
            return response
        except ClientError as error:
            raise Refused(operation, error.response) from None
        except BotoCoreError as error:
            raise Unavailable(f"AWS could not be asked to {operation}: {error}") from None

    def _client(self, service: str) -> Any:
        with self._making_client:
            if service not in self._clients:
                self._clients[service] = self.session.client(service, config=CONFIG)
            return self._clients[service]
