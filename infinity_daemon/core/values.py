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
MAX_VALUES = 200_000
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_PYDANTICS_ADDITIONS = re.compile(r"^Value error, |(?<=^Input tag) '.*'(?= found using)", re.DOTALL)
_HALF_PAIR = re.compile("[\ud800-\udfff]")


class Frozen(BaseModel):
    """A pydantic model that cannot be changed, and that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Value(Frozen):
    """A model that is stored. Its JSON leaves out the fields at their default, so defaults are part of the format."""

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
    # Millions of tiny values take many times their size in memory. They are counted before any is made.
    if _has_too_many_marks(text) and _has_too_many_marks(_STRING.sub("", text)):
        raise ValueError(f"it has over {MAX_VALUES:,} values")
    try:
        return clean(json.loads(text))
    except RecursionError:
        raise ValueError(f"nested more than {MAX_NESTING} deep") from None


def _has_too_many_marks(text: str) -> bool:
    """Return whether the text has more commas and opening brackets than JSON may have values."""
    return len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES


def explain(error: ValueError) -> str:
    """Return one line on what is wrong and where. It never quotes the value, which may be a secret or huge."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = []
    for details in error.errors()[:5]:
        where = ".".join(map(str, details["loc"]))[:200]
        what = _PYDANTICS_ADDITIONS.sub("", details["msg"])
        problems.append(f"{where}: {what}" if where else what)
    return "; ".join(problems)


@contextmanager
def as_bad_input(what: str) -> Iterator[None]:
    """Turn pydantic's errors in the block into BadInput, with `what` as the start of the message."""
    try:
        yield
    except ValidationError as error:
        raise BadInput(f"{what}: {explain(error)}.") from None


def clip(text: str, length: int) -> str:
    """Return the start of a long text, with an ellipsis."""
    return text if len(text) <= length else text[: length - 1] + "…"


def shorten(text: str, length: int, how_to_read: str = "") -> str:
    """Return the start and the end of a long text."""
    if len(text) <= length:
        return text
    head = length * 2 // 3
    tail = length // 3
    gap = f"[{len(text) - head - tail:,} characters are left out here.{how_to_read}]"
    return f"{text[:head]}\n\n{gap}\n\n{text[-tail:]}"


def moment(at: float) -> str:
    """Return a time as models and people are told it."""
    return _moment(int(at))


@lru_cache(16)
def _moment(second: int) -> str:
    when = datetime.fromtimestamp(second, UTC)  # Not strftime, whose day names change with the locale.
    return f"{_DAYS[when.weekday()]} {str(when)[:19]} UTC"


Text = Annotated[str, BeforeValidator(clean)]
Json = Annotated[Any, BeforeValidator(clean)]


class Image(Value):
    """A picture. It enters with `data` (base64), and is stored with `file`, a name among its session's files."""

    media_type: Text
    data: Text = ""
    file: str = ""


class Usage(Frozen):
    """What requests have used.

    `input_tokens` is the whole request, and the two cache counts are parts of it. `cost` is in US dollars, if known.
    """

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
        """The tokens that a budget counts when there is no price. A token read from the cache counts a tenth."""
        if self.cost is not None:
            return 0
        return self.input_tokens + self.output_tokens - self.cache_read_tokens * 9 // 10
