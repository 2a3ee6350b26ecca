"""From a model's Markdown to spans, and from spans to messages that fit a service's limit."""

import unicodedata
from collections.abc import Iterable, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

from infinity_daemon.features.channels.service import Span, Style

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_STYLES_BY_TAG: dict[str, Style] = {"strong": "bold", "em": "italic", "s": "strike"}


def styled(text: str, style: Style) -> Span:
    return Span(text, frozenset([style]))


def spelled_out(text: str) -> str:
    """Return a text in which nothing is invisible or reorders what is around it, for the user to approve."""
    return "".join(
        ascii(character).strip("'")
        if unicodedata.category(character) in ("Cc", "Cf", "Zl", "Zp") and character not in "\n\t"
        else character
        for character in text
    )


def spans_of(markdown: str) -> list[Span]:
    """Return Markdown as spans. A link shows its address, so that it cannot pass for another."""
    writer = _Writer(markdown.replace("\r\n", "\n").replace("\r", "\n").split("\n"))
    for token in _PARSER.parse(markdown):
        writer.add_block(token)
    return writer.spans if any(span.text.strip() for span in writer.spans) else [Span(markdown)]


class _Writer:
    def __init__(self, source_lines: list[str]) -> None:
        self.spans: list[Span] = []
        self._source_lines = source_lines
        self._styles: list[Style] = []
        self._list_depth = 0
        self._quote_depth = 0
        self._is_in_table = False
        self._follows_marker = False

    def add_block(self, token: Token) -> None:
        match token.type:
            case "table_close":
                self._is_in_table = False
            case _ if self._is_in_table:
                pass
            case "table_open" if token.map:  # No chat app has tables, and its source lines up in a fixed width.
                self._is_in_table = True
                self._add_code("\n".join(self._source_lines[slice(*token.map)]))
            case "fence" | "code_block":
                self._add_code(token.content.removesuffix("\n"))
            case "bullet_list_open" | "ordered_list_open":
                if self.spans and not self._list_depth:
                    self._add("\n")
                self._list_depth += 1
            case "bullet_list_close" | "ordered_list_close":
                self._list_depth -= 1
            case "list_item_open":
                self._begin_block()
                self._add("   " * (self._list_depth - 1) + (f"{token.info}. " if token.info else "• "))
                self._follows_marker = True
            case "blockquote_open" | "blockquote_close":
                self._quote_depth += token.nesting
            case "heading_open" | "heading_close":
                self._styles = ["bold"] if token.nesting > 0 else []
            case "hr":
                self._begin_block()
                self._add("———")
            case "inline":
                self._begin_block()
                self._add_inline(token.children or ())

    def _begin_block(self) -> None:
        if self.spans and not self._follows_marker:
            self.spans.append(Span("\n" if self._list_depth else "\n\n"))
        self._follows_marker = False
        if self._quote_depth:
            self.spans.append(Span("▎" * self._quote_depth))

    def _add_code(self, text: str) -> None:
        self._begin_block()
        self.spans.append(styled(text, "block"))

    def _add_inline(self, tokens: Iterable[Token]) -> None:
        address = ""
        for token in tokens:
            if style := _STYLES_BY_TAG.get(token.tag):
                if token.nesting > 0:
                    self._styles.append(style)
                else:
                    self._styles.remove(style)
            elif token.type == "link_open":
                address = "" if token.markup == "autolink" else f" ({token.attrs['href']})"
            elif token.type == "link_close":
                self._add(address)
            elif token.type == "image":
                self._add(f"{token.content} ({token.attrs['src']})")
            elif token.type == "code_inline":
                self.spans.append(styled(token.content, "code"))
            else:
                self._add("\n" if token.type.endswith("break") else token.content)

    def _add(self, text: str) -> None:
        if text:
            self.spans.append(Span(text, frozenset(self._styles)))


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def paginate(spans: Sequence[Span], limit: int) -> list[list[Span]]:
    """Split spans into messages of at most `limit` UTF-16 units, at the ends of lines or words where that can be."""
    text = "".join(span.text for span in spans)
    pages: list[list[Span]] = [[]]
    end = _end_of_page(text, 0, limit)
    position = 0
    for span in spans:
        span_end = position + len(span.text)
        while position < span_end:
            if position == end:
                pages.append([])
                end = _end_of_page(text, end, limit)
            stop = min(span_end, end)
            pages[-1].append(span._replace(text=text[position:stop]))
            position = stop
    return [page for page in pages if any(span.text.strip() for span in page)]


def _end_of_page(text: str, start: int, limit: int) -> int:
    fitting = text[start : start + limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", errors="ignore")
    if start + len(fitting) == len(text):
        return len(text)
    for separator in ("\n\n", "\n", " "):
        cut = fitting.rfind(separator, len(fitting) // 2)
        if cut >= 0:
            return start + cut + len(separator)
    return start + len(fitting)
