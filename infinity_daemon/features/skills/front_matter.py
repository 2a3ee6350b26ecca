"""`FrontMatter`: the keys at the top of a SKILL.md, as people write them.

That is often not quite YAML, as in `description: Use when: asked`. So each key is read by itself, and only when it is
wanted, and a value with no quotes is taken as it stands.
"""

import re
import textwrap

from infinity_daemon.errors import BadInput

LONGEST_VALUE = 8_000
_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^---[^\S\n]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w-]+)["']?[^\S\n]*:(?!//)""", re.MULTILINE)
_COMMENT = re.compile(r"^#.*|\s#\s.*", re.MULTILINE)
_CLOSERS = {'"': '"', "'": "'", "[": "]", "{": "}"}


class FrontMatter:
    def __init__(self, text: str) -> None:
        """Split a file's text. Raises BadInput."""
        opening = _OPENING.match(text)
        if opening is None:
            raise BadInput("it has no front matter. Start it with a line of ---, a name, a description and another ---")
        closing = _CLOSING.search(text, opening.end())
        if closing is None:
            raise BadInput("its front matter never ends. Put a line of --- after it")
        self.body = text[closing.end() :].strip()
        """The text below the front matter."""
        _, *keys_and_values = _KEY.split(textwrap.dedent(text[opening.end() : closing.start()]))
        self._written = dict(zip(map(str.lower, keys_and_values[::2]), keys_and_values[1::2], strict=True))

    def get(self, key: str) -> str:
        """Return a key's value as one line, which is empty if there is no such key. Raises BadInput."""
        written = self._written.get(key, "").strip()
        if len(written) > LONGEST_VALUE:
            raise BadInput(f"its {key} has over {LONGEST_VALUE:,} characters. Shorten it")
        opener = written[:1]
        if opener in _CLOSERS and _CLOSERS[opener] not in written[1:]:
            raise BadInput(f"its {key} starts with {opener}, which is never closed")
        value = _as_yaml(written) if opener in ('"', "'", "|", ">") else None
        if value is None:
            value = _as_it_stands(written)
        return " ".join(value.split())


def _as_yaml(written: str) -> str | None:
    """Return a quoted or folded text, or None if it is not valid YAML."""
    import yaml  # Most skills need none.

    try:
        value = yaml.load(written, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):  # The last two: an escape past Unicode's end.
        return None
    return value if isinstance(value, str) else None


def _as_it_stands(written: str) -> str:
    text = _COMMENT.sub("", written).strip()
    if text.startswith(("|", ">")) and "\n" in text:
        return text.partition("\n")[2]
    if text.startswith(('"', "'")) and text.endswith(text[0]):
        return text[1:-1]
    return text
