"""The small values that everything else is made of, and the cleaning that they get where they enter."""

import json
import math
import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from infinity_daemon.errors import BadInput

MAX_NESTING = 64
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_TOKEN = re.compile(rb"(call_[0-9a-f]{16}\\?/|hook_secret_)[0-9a-f]{32}")
MAX_VALUES = 200_000
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_HALF_PAIR = re.compile("[\ud800-\udfff]")


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Value(Frozen):
    """Fields that hold their default are left out of its JSON, so defaults are part of the stored format."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        for name, field in cls.model_fields.items():
            if name != "kind" and not field.is_required():
                field.exclude_if = partial(operator.eq, field.default)


def clean(value: Any, depth: int = 0) -> Any:
    """Make JSON data safe to store and to send: no half of a surrogate pair, no NaN, no endless nesting."""
    if isinstance(value, str):
        if value.isascii() or not _HALF_PAIR.search(value):
            return value
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if depth > MAX_NESTING:
        raise ValueError(f"nested more than {MAX_NESTING} deep")
    if isinstance(value, dict):
        return {clean(str(key)): clean(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean(item, depth + 1) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    raise ValueError(f"a {type(value).__name__} is not JSON")


def parse_json(data: bytes | str) -> Any:
    """Read JSON from outside. Raises ValueError, whatever is wrong with it."""
    text = data.decode("utf-8-sig", "replace") if isinstance(data, bytes) else data
    if _marks(text) > MAX_VALUES and _marks(_STRING.sub("", text)) > MAX_VALUES:
        raise ValueError(f"it has over {MAX_VALUES:,} values")
    try:
        return clean(json.loads(text))
    except RecursionError:
        raise ValueError(f"nested more than {MAX_NESTING} deep") from None


def _marks(text: str) -> int:
    return sum(map(text.count, ",[{")) if len(text) > MAX_VALUES else 0


def explain(error: ValueError) -> str:
    """One line on what is wrong and where. It never quotes the value, which may be a secret or huge."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = [
        (".".join(map(str, e["loc"])), re.sub(r"(?s)^Value error, |(?<=^Input tag) '.*'(?= found using)", "", e["msg"]))
        for e in error.errors()[:5]
    ]
    return "; ".join(f"{where[:200]}: {what}" if where else what for where, what in problems)


@contextmanager
def as_bad_input(what: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise BadInput(f"{what}: {explain(error)}.") from None


def without_tokens(data: bytes) -> bytes:
    """The same text, less any token of a callback URL or a webhook."""
    return _TOKEN.sub(rb"\1[token]", data)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def shorten(text: str, length: int, how_to_read: str = "") -> str:
    """The start and the end of a long text."""
    if len(text) <= length:
        return text
    head, tail = length * 2 // 3, length // 3
    return (
        f"{text[:head]}\n\n[{len(text) - head - tail:,} characters are left out here.{how_to_read}]\n\n{text[-tail:]}"
    )


def moment(at: float) -> str:
    """A time as models and people are told it."""
    return _moment(int(at))


@lru_cache(16)
def _moment(second: int) -> str:
    when = datetime.fromtimestamp(second, UTC)  # Not strftime, whose day names change with the locale.
    return f"{_DAYS[when.weekday()]} {str(when)[:19]} UTC"


Text = Annotated[str, BeforeValidator(clean)]
Json = Annotated[Any, BeforeValidator(clean)]


class Image(Value):
    """It enters with `data` (base64), and is stored with `file`, a name among its session's files."""

    media_type: Text
    data: Text = ""
    file: str = ""


class Usage(Frozen):
    """`input_tokens` is the whole request; the two cache counts are parts of it. `cost` is in US dollars, if known."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost=other.cost if self.cost is None else self.cost + (other.cost or 0),
        )

    @property
    def unpriced_tokens(self) -> int:
        """What a budget counts when there is no price. A token read from the cache counts a tenth."""
        if self.cost is not None:
            return 0
        return self.input_tokens + self.output_tokens - self.cache_read_tokens * 9 // 10
