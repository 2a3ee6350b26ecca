"""`fetch`: gets a URL from outside, within bounds of time, size and address. Importing this loads the HTTP client."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import aclosing
from email.utils import parsedate_to_datetime
from functools import cache
from http.cookiejar import DefaultCookiePolicy

import httpx2

from infinity_daemon.core.values import clip
from infinity_daemon.errors import BadInput
from infinity_daemon.net.address_policy import Reach
from infinity_daemon.net.fetched import Fetched, FetchFailed, PrivateAddress, Validators
from infinity_daemon.net.guarded_transport import GuardedTransport, OutOfReach
from infinity_daemon.net.proxies import proxy_for
from infinity_daemon.version import __version__

FETCH_SECONDS = 60
MAX_BODY_BYTES = 10 * 2**20
MAX_REDIRECTS = 10
HIGHEST_PORT = 65_535
USER_AGENT = f"infinity/{__version__}"


async def fetch(
    url: str,
    reach: Reach,
    validators: Validators | None = None,
    *,
    check_redirect: Callable[[str], None] = lambda url: None,
    sends_cookies: bool = True,
) -> Fetched | None:
    """Return a URL's content, or None if the server says that it is still the one which `validators` came with.

    `check_redirect` gets each redirect's URL before its host is looked up, and raises to refuse it. Cookies last at
    most through the redirects, and nothing is kept or left open afterwards. Raises FetchFailed.
    """
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            transport = GuardedTransport(reach, await asyncio.to_thread(_certificates))
            headers = {"User-Agent": USER_AGENT}
            async with httpx2.AsyncClient(
                transport=transport, headers=headers, timeout=None, trust_env=False
            ) as client:
                if not sends_cookies:
                    client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=()))
                return await _follow_redirects(client, client.build_request("GET", url), validators, check_redirect)
    except TimeoutError:
        raise FetchFailed(f"The whole answer has not come within {FETCH_SECONDS:g} seconds.") from None
    except (httpx2.InvalidURL, ValueError):
        raise FetchFailed("The URL, or that of its redirect or its proxy, is malformed.") from None
    except BadInput as error:
        raise FetchFailed(str(error)) from None
    except OSError as error:
        raise FetchFailed(f"No request can be made: {_cause_of(error)}.") from None


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def _follow_redirects(
    client: httpx2.AsyncClient,
    request: httpx2.Request,
    validators: Validators | None,
    check_redirect: Callable[[str], None],
) -> Fetched | None:
    # The client could follow them itself, but it would read each one's body, however large.
    for redirects in range(MAX_REDIRECTS + 1):
        host = clip(request.url.host, 200)
        if request.url.scheme not in ("http", "https"):
            raise FetchFailed("It leads to an address that is neither http:// nor https://.")
        if not 0 <= (request.url.port or 0) <= HIGHEST_PORT:
            raise FetchFailed(f"It leads to port {request.url.port}, which no host can have.")
        if redirects:
            check_redirect(_without_credentials(request.url))
        is_conditional = _set_conditions(request, validators)
        try:
            async with aclosing(await client.send(request, stream=True)) as response:
                if response.status_code == httpx2.codes.NOT_MODIFIED and is_conditional:
                    return None
                if response.next_request is None:
                    return await _content_of(response, host, was_redirected=redirects > 0)
                request = response.next_request
        except OutOfReach:
            raise PrivateAddress(host, _without_credentials(request.url)) from None
        except httpx2.DecodingError:
            raise FetchFailed(f"The compressed answer of {host} is damaged.") from None
        except httpx2.HTTPError as error:
            through = " through its proxy" if proxy_for(str(request.url)) else ""
            raise FetchFailed(f"The request to {host}{through} has failed: {_cause_of(error)}.") from None
    raise FetchFailed(f"It redirects more than {MAX_REDIRECTS} times.")


def _set_conditions(request: httpx2.Request, validators: Validators | None) -> bool:
    """Make the request conditional if the validators are those of its URL, and return whether they are."""
    request.headers.pop("If-None-Match", None)  # A redirect has the headers of the request before it.
    request.headers.pop("If-Modified-Since", None)
    if validators is None or validators.url != _without_credentials(request.url):
        return False
    if validators.etag:
        request.headers["If-None-Match"] = validators.etag
    if validators.last_modified:
        request.headers["If-Modified-Since"] = validators.last_modified
    return True


async def _content_of(response: httpx2.Response, host: str, *, was_redirected: bool) -> Fetched:
    if not response.is_success:
        status = f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
        raise FetchFailed(f"{host} answers with status {status}.")
    body = bytearray()
    async for piece in response.aiter_bytes():  # The client unpacks at most 1 MiB at a time.
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise FetchFailed(f"The answer of {host} is over {MAX_BODY_BYTES // 2**20} MiB.")
    return Fetched(
        url=_without_credentials(response.url),
        body=bytes(body),
        media_type=response.headers.get("Content-Type", "").partition(";")[0].strip().lower(),
        charset=response.charset_encoding,
        validators=_validators_of(response),
        was_redirected=was_redirected,
    )


def _validators_of(response: httpx2.Response) -> Validators | None:
    etag = response.headers.get("ETag", "")
    last_modified = response.headers.get("Last-Modified", "")
    # The time counts whole seconds, so it would hide a further change within the second of this answer.
    if not _is_earlier(last_modified, response.headers.get("Date", "")):
        last_modified = ""
    if not (etag or last_modified) or not f"{etag}{last_modified}".isascii():
        return None
    return Validators(url=_without_credentials(response.url), etag=etag or None, last_modified=last_modified or None)


def _is_earlier(date: str, other_date: str) -> bool:
    try:
        return parsedate_to_datetime(date) < parsedate_to_datetime(other_date)
    except (ValueError, TypeError, OverflowError):
        return False


def _without_credentials(url: httpx2.URL) -> str:
    return str(url.copy_with(userinfo=b""))


def _cause_of(error: BaseException) -> str:
    """Return the first cause of a failure as a clause. The client's own words for it are often empty or vague."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({cause.verify_message})"
        if isinstance(cause, socket.gaierror):
            return "its name cannot be looked up"
        if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ssl.SSLError):
            return os.strerror(cause.errno).lower()
        if isinstance(cause, BaseExceptionGroup):  # One for each address that was tried.
            return _cause_of(cause.exceptions[0])
        cause = cause.__cause__ or cause.__context__
    return clip(str(error), 200).removesuffix(".") or "the connection was lost"
