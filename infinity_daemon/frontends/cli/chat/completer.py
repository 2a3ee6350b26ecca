"""`ChatCompleter`: completes the chat's commands, their arguments, and the files that a message names."""

from collections.abc import Callable, Iterable

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from infinity_daemon.client import Client
from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.chat.mentions import complete_mention, ends_in_mention
from infinity_daemon.frontends.cli.chat.slash import SLASH_COMMANDS
from infinity_daemon.frontends.cli.terminal import clip

COMPLETION_SECONDS = 2
TITLE_WIDTH = 60


class ChatCompleter(Completer):
    """A completer that asks the daemon for skills, models and sessions, and so must run on a thread."""

    def __init__(self, socket: str, skills: Callable[[], dict[str, str]], folder: Callable[[], str]) -> None:
        self._folder = folder
        self._skills = skills
        self._client = Client(socket, timeout_seconds=COMPLETION_SECONDS)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        command, space, argument = document.text_before_cursor.partition(" ")
        if command.startswith("/") and not space:
            descriptions = {f"/{name}": slash_command.description for name, slash_command in SLASH_COMMANDS.items()}
            for name, description in self._skills().items():
                descriptions.setdefault(f"/{name}", clip(description, TITLE_WIDTH))
            return _completions(command, descriptions)
        if command == "/attach":
            return PathCompleter(expanduser=True).get_completions(Document(argument), complete_event)
        if ends_in_mention(document.text_before_cursor):
            return complete_mention(document.text_before_cursor, self._folder())
        try:
            return _completions(argument, self._arguments_of(command))
        except InfinityError:
            return []

    def _arguments_of(self, command: str) -> dict[str, str]:
        """Return the arguments that a command could be given, each with its description."""
        if command == "/model":
            return dict.fromkeys(self._client.models()["models"], "")
        if command == "/sessions":
            sessions = self._client.sessions()["sessions"]
            return {session["id"]: clip(session["title"], TITLE_WIDTH) for session in sessions}
        return {}


def _completions(start: str, descriptions: dict[str, str]) -> list[Completion]:
    return [
        Completion(word, -len(start), display_meta=description)
        for word, description in descriptions.items()
        if word.startswith(start)
    ]
