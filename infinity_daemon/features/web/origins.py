"""Where an address came from: `Origins` is what one thread's messages say of that, and `is_given` judges. No I/O."""

from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from infinity_daemon.core.messages import Assistant, Call, Entry, Event, Output, Result, User
from infinity_daemon.errors import BadInput
from infinity_daemon.features.web.address import Address, parse_address
from infinity_daemon.features.web.finding import addresses_in, links_in
from infinity_daemon.system.attaching import typed_part

FETCH_TOOL = "fetch_url"
READ_ON_TOOL = "read_result"
KEPT_PAGES = 200


class Moment(NamedTuple):
    """When a message was stored. Unlike its number alone, this can be compared between threads."""

    at: float
    seq: int


@dataclass(frozen=True)
class Page:
    """A text that has been fetched, or a part of one, as the model was shown it."""

    text: str
    asked: str
    """The address that was asked for."""
    moment: Moment

    @cached_property
    def _links(self) -> set[Address]:
        return links_in(self.text)

    def holds(self, address: Address) -> bool:
        """Return whether the page has this address of its own accord, and not because the request named its host."""
        if address not in self._links:
            return False
        with suppress(BadInput):
            return not parse_address(self.asked).mentions_host_of(address)
        return False


class Origins:
    """What one thread's own messages say of addresses. It takes each message once, in order."""

    def __init__(self) -> None:
        self.seq = 0
        """The number of the last message that it has taken."""
        self.from_user: set[Address] = set()
        self.from_model: dict[Address, Moment] = {}
        """When the model first put each address into a call."""
        self.pages: deque[Page] = deque(maxlen=KEPT_PAGES)
        self.downloads: dict[str, str] = {}
        """The address of each long page, by the name of the file that has all of it."""
        self._open_calls: dict[str, Call] = {}

    def take(self, entries: Iterable[Entry], checked_urls: Mapping[str, str], above: Sequence["Origins"] = ()) -> None:
        """Take the next messages. `checked_urls` has the URL of each job's check, by the job's call."""
        downloads = ChainMap(self.downloads, *(origins.downloads for origins in above))
        for entry in entries:
            if entry.seq > self.seq:
                self._take(entry, checked_urls, downloads)
                self.seq = entry.seq

    def _take(self, entry: Entry, checked_urls: Mapping[str, str], downloads: Mapping[str, str]) -> None:
        moment = Moment(entry.at, entry.seq)
        message = entry.message
        match message:
            case User():
                self.from_user.update(addresses_in(typed_part(message.text)))
            case Assistant():
                for call in message.calls:
                    self._take_call(call, moment)
            case Result() if message.call in self._open_calls:
                call = self._open_calls.pop(message.call)
                self._take_page(message, _asked_in(call.name, call.arguments, downloads), moment)
            case Event(source="result"):  # The result of a call that a message has overtaken.
                self._take_page(message, _asked_in(message.tool, message.arguments, downloads), moment)
            case Event(source="subscription"):
                self._take_page(message, checked_urls.get(message.call), moment)

    def _take_call(self, call: Call, moment: Moment) -> None:
        if call.name in (FETCH_TOOL, READ_ON_TOOL):
            self._open_calls[call.id] = call
        written = links_in("\n".join(_texts_in(call.arguments)))
        if call.name == FETCH_TOOL:
            with suppress(BadInput):
                written.add(parse_address(str(call.arguments.get("url"))))
        for address in written:
            self.from_model.setdefault(address, moment)

    def _take_page(self, output: Output, asked: str | None, moment: Moment) -> None:
        if asked is None or output.error:
            return
        self.pages.append(Page(output.text, asked, moment))
        if output.file:
            self.downloads[output.file] = asked


def _asked_in(tool: str, arguments: Mapping[str, object], downloads: Mapping[str, str]) -> str | None:
    """Return the address whose content a call gives, if any."""
    if tool == FETCH_TOOL:
        return str(arguments.get("url"))
    if tool == READ_ON_TOOL:
        return downloads.get(str(arguments.get("file")))
    return None


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)


def is_given(address: Address, standing_texts: Iterable[str], threads: Sequence[Origins]) -> bool:
    """Return whether the address is someone else's than the model's, so that it cannot hold what the model knows.

    `standing_texts` are the user's words outside of messages: their instructions, and what their jobs' files say.
    """
    if any(address in thread.from_user for thread in threads):
        return True
    if any(address in addresses_in(text) for text in standing_texts):
        return True
    # A page that has an address only after the model has written it may have it from the model.
    written = [thread.from_model[address] for thread in threads if address in thread.from_model]
    pages = [page for thread in threads for page in list(thread.pages)]
    earlier_pages = [page for page in pages if all(page.moment < moment for moment in written)]
    return any(page.holds(address) for page in reversed(earlier_pages))
