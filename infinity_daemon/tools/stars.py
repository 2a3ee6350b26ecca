"""`Pattern`: a text with stars, each of which may stand for certain things only."""

import re
from collections.abc import Sequence
from functools import lru_cache

from infinity_daemon.tools.base import Span

ANY_TEXT = ".*?"


class Pattern:
    def __init__(self, literals: Sequence[str], stars: Sequence[str]) -> None:
        """Between each two literals is a star, given as an expression that matches as little as it can."""
        expression = re.escape(literals[0])
        for number, (star, literal) in enumerate(zip(stars, literals[1:], strict=True), 1):
            part = f"({star}){re.escape(literal)}"
            if number < len(stars):
                # An atomic group takes a middle part where it first fits, so the time stays linear.
                part = f"(?>{part})"
            expression += part
        self._expression = re.compile(expression, re.DOTALL)

    def match(self, text: str) -> list[Span] | None:
        """Return the stretches of the text that the stars stand for, or None if it does not match."""
        found = self._expression.fullmatch(text)
        if found is None:
            return None
        return [Span(*found.span(number)) for number in range(1, self._expression.groups + 1)]


@lru_cache(1024)
def text_pattern(text: str) -> Pattern:
    """Return the pattern whose stars stand for any text at all."""
    literals = re.split(r"\*+", text)
    return Pattern(literals, [ANY_TEXT] * (len(literals) - 1))
