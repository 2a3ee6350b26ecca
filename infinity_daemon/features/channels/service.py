"""`Service`: all that is particular to one chat app. A new one implements this, and gets a line in `running.py`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

import aiohttp

from infinity_daemon.content.attachment import MAX_ATTACHMENT_BYTES
from infinity_daemon.core.values import Text, Value
from infinity_daemon.errors import BadInput, InfinityError

REQUEST_SECONDS = 30
DOWNLOAD_SECONDS = 120
Style = Literal["bold", "italic", "strike", "code", "block"]
ReadVariable = Callable[[str], str | None]


class Place(Value):
    """Where a conversation takes place."""

    chat: str
    thread: str = ""


class Posted(Value):
    """A message in a chat."""

    chat: str
    message: str


class File(Value):
    reference: str
    """What the service finds it by."""
    name: Text
    media_type: str = ""
    size: int = 0


class Update(Value):
    """A message, or the press of a button."""

    id: str
    """The same each time that the service delivers it."""
    user: str
    name: Text = ""
    place: Place
    message: str
    """The message itself, or the one whose button was pressed."""
    text: Text = ""
    files: tuple[File, ...] = ()
    reply_to: str | None = None
    button: Text | None = None
    press: str = ""
    """What the service needs to be told that the press has arrived."""
    sent_at: float | None = None
    """Given by a service that may deliver it again long after."""
    order: int = 0
    """Set when it is stored."""


class Span(NamedTuple):
    """A stretch of a message's text. Nothing in it is markup."""

    text: str
    styles: frozenset[Style] = frozenset()


class Button(NamedTuple):
    label: str
    data: str


class Trouble(InfinityError):
    """The service cannot be used just now. The message names the cause and the cure, and holds no token."""

    def __init__(self, message: str, *, needs_user: bool = False, wait_seconds: float = 0) -> None:
        super().__init__(message)
        self.needs_user = needs_user
        """True if it will not pass by itself."""
        self.wait_seconds = wait_seconds


class Refused(BadInput):
    """The service works, and will never take this request."""


class Door(Protocol):
    """Where a service hands in what it receives."""

    async def take(self, update: Update) -> None:
        """Return once the update is stored, or is known to be of no use. Only then may it be confirmed."""

    def works(self) -> None:
        """Hear that the service is connected."""

    async def caught_up(self, until: float | None = None) -> None:
        """Hear that the service has handed in all that came up to that time."""

    async def heard_until(self) -> float | None:
        """Return the last such time, for a service that keeps no backlog."""

    async def report(self, trouble: Trouble) -> None:
        """Hear of trouble that does not keep it from receiving."""


class Service(Protocol):
    """Each method raises Trouble, or Refused."""

    title: str
    command_prefix: str
    longest_message: int
    """In UTF-16 code units."""

    async def identity(self) -> str:
        """Check the tokens, and return the bot's name."""

    async def receive(self, door: Door) -> None:
        """Hand in updates, in order. It is called again when it returns."""

    async def send(self, place: Place, spans: Sequence[Span], buttons: Sequence[Button]) -> Posted: ...

    async def replace(self, posted: Posted, spans: Sequence[Span]) -> None:
        """Give a message another text, and no buttons."""

    async def confirm_press(self, update: Update, text: str) -> None: ...

    async def show_working(self, update: Update, is_working: bool) -> None:
        """Show that the agent works on this message. It is repeated every few seconds."""

    async def download(self, file: File) -> bytes: ...


def token_from(read_variable: ReadVariable, variable: str) -> str:
    token = (read_variable(variable) or "").strip()
    if not token:
        raise Trouble(f'{variable} is not set. Put {variable} = "…" in environment.toml.', needs_user=True)
    if not (token.isascii() and token.translate(str.maketrans("", "", ":-_")).isalnum()):
        raise Trouble(f"{variable} has characters that no token has. Copy it again.", needs_user=True)
    return token


@contextmanager
def as_trouble() -> Iterator[None]:
    """Raise Trouble in place of a failure of the network. Its own message may quote an address with a token in it."""
    try:
        yield
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Trouble(f"It cannot be reached ({type(error).__name__}), and is tried again.") from None


def too_large(file: File) -> Refused:
    return Refused(
        f"{file.name} is over {MAX_ATTACHMENT_BYTES // 2**20} MiB. Send a smaller one, or put it in the agent's folder."
    )


async def read_download(response: aiohttp.ClientResponse, file: File) -> bytes:
    if response.status >= 500 or response.status == 429:
        raise Trouble(f"A download failed with status {response.status}.")
    if response.status != 200:
        raise Refused(f"{file.name} could not be downloaded (status {response.status}). Send it again.")
    data = bytearray()
    async for piece in response.content.iter_any():
        data += piece
        if len(data) > MAX_ATTACHMENT_BYTES:
            raise too_large(file)
    return bytes(data)
