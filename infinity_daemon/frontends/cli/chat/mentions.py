"""`@file` in a message: `read_mentions` reads the files that it names, and `complete_mention` completes their paths."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from prompt_toolkit.completion import Completion

from infinity_daemon.content.attachment import Attachment
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.attachments import read_attachment
from infinity_daemon.paths import Paths
from infinity_daemon.workspace.policy import Boundary

MAX_COMPLETIONS = 200
CLOSING_PUNCTUATION = ".,;:!?)]\"'"
MAX_CLOSING_PUNCTUATION = 4

_AT = r"(?<![^\s(])@"  # After anything else, it is part of an address or an expression.
_UNQUOTED = r"(?:\\.|[^\s\\])"
_MENTION = re.compile(rf'{_AT}(?:"(?P<quoted>[^"\n]+)"|(?P<unquoted>{_UNQUOTED}+))')
_UNFINISHED_MENTION = re.compile(rf'{_AT}(?:"(?P<quoted>[^"\n]*)|(?!")(?P<unquoted>{_UNQUOTED}*))\Z')
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_DECORATORS = re.compile(
    r"^(?:[ \t]*@[\w.]+(?:\(.*)?[ \t]*\n)+(?=[ \t]*(?:async|class|def|export|fun|private|protected|public) )",
    re.MULTILINE,
)
_LIKE_A_PATH = re.compile(r"[^()=]*[./][^()=]+")


class Mentions(NamedTuple):
    files: list[Attachment]
    warnings: list[str]
    """A sentence for each file that was meant and is not attached."""


def read_mentions(text: str, folder: str) -> Mentions:
    """Read the files that a message names. The text may be pasted, so it gets only what an agent could read unasked."""
    mentions = Mentions([], [])
    boundary = Boundary(folder, hidden=Paths.find().private)
    for name in dict.fromkeys(_names_in(text, folder)):
        real_path, objection = boundary.check(name, writing=False)
        if os.path.isdir(real_path):
            continue
        if not os.path.isfile(real_path):
            if _LIKE_A_PATH.fullmatch(name):
                mentions.warnings.append(f"{name} is not attached: there is no such file in the session's folder.")
        elif objection:
            mentions.warnings.append(f"{name} is not attached: it {objection}. /attach sends it all the same.")
        else:
            try:
                mentions.files.append(read_attachment(real_path)._replace(name=name))
            except BadInput as error:
                mentions.warnings.append(f"{name} is not attached. {error}")
    return mentions


def _names_in(text: str, folder: str) -> Iterator[str]:
    prose = _DECORATORS.sub("\n", _CODE.sub(" ", text.replace("\0", " ")))
    for mention in _MENTION.finditer(prose):
        yield mention["quoted"] or _without_punctuation(_unescape(mention["unquoted"]), folder)


def _without_punctuation(name: str, folder: str) -> str:
    """Return a name without the end of the sentence that follows it. A file may have such an end of its own."""
    for _ in range(MAX_CLOSING_PUNCTUATION):
        if len(name) == 1 or name[-1] not in CLOSING_PUNCTUATION or os.path.lexists(os.path.join(folder, name)):
            break
        name = name[:-1]
    return name


def _unescape(name: str) -> str:
    return re.sub(r"\\(.)", r"\1", name)


def ends_in_mention(text: str) -> bool:
    return _UNFINISHED_MENTION.search(text) is not None


def complete_mention(text: str, folder: str) -> list[Completion]:
    """Return the paths in the folder with which the mention at the end of a text could go on."""
    mention = _UNFINISHED_MENTION.search(text)
    if mention is None:
        return []
    is_quoted = mention["quoted"] is not None
    parent, start = os.path.split(mention["quoted"] if is_quoted else _unescape(mention["unquoted"]))
    names = []
    with suppress(OSError, ValueError), os.scandir(os.path.join(folder, parent)) as entries:
        for entry in entries:
            is_wanted = entry.name.startswith(start) and (start or not entry.name.startswith("."))
            if is_wanted and entry.name.isprintable():
                names.append(f"{entry.name}/" if entry.is_dir() else entry.name)
    completions = []
    for name in sorted(names)[:MAX_COMPLETIONS]:
        path = os.path.join(parent, name)
        if not is_quoted:
            written = re.sub(r'([ \\"`])', r"\\\1", path)
        elif name.endswith("/"):
            written = f'"{path}'
        else:
            written = f'"{path}"'
        completions.append(Completion(f"@{written}", -len(mention[0]), display=name))
    return completions
