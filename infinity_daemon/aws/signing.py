"""`SigV4`: signs the requests to RAP servers that are behind a Function URL with IAM."""

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, Payload
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from yarl import URL

from infinity_daemon.aws.stack import Stack
from infinity_daemon.tools.blocking import run_in_thread


class SigV4:
    """A middleware for a `ToolsetLoader`. It signs only for the origins of `urls`, so no other server sees a token."""

    def __init__(self, stack: Stack, *urls: str, service: str = "lambda", region: str | None = None) -> None:
        self._session = stack.aws.session
        self._origins = {URL(url).origin() for url in urls}
        self._service = service
        self._region = region or self._session.region_name

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        if request.url.origin() in self._origins:
            body = await request.body.as_bytes() if isinstance(request.body, Payload) else b""
            signed = AWSRequest(request.method, str(request.url), data=body)
            credentials = await run_in_thread(lambda: self._session.get_credentials().get_frozen_credentials())
            SigV4Auth(credentials, self._service, self._region).add_auth(signed)
            request.headers.update(signed.headers.items())
        return await handler(request)
