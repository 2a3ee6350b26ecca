"""Markdown as lines. Start at `render`.

rich lays the text out, and only its words and styles are kept. So they are escaped like all other output, and there
is no way to a hyperlink: a link's target is printed after its text.
"""

from collections.abc import Iterable
from functools import lru_cache

import rich.console
from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box, markdown
from rich.console import ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax
from rich.table import Column, Table
from rich.text import Text
from rich.theme import Theme

from infinity_daemon.frontends.cli.terminal import ATTRIBUTE_CODES, COLOR_CODES, Line, Span, escape

# These rules would hide text: HTML, the definitions of links, and the addresses of images.
PARSER = MarkdownIt(options_update={"html": False}).enable(["table", "strikethrough"])
PARSER.disable(["reference", "image", "autolink"])
DEEPEST_NESTING = 16
INDENT_WIDTH = 4
"""The most that one level of nesting indents its text."""
NARROWEST_CELL = 10
LONGEST_RULE = 40

_COLOR_NAMES_BY_NUMBER = {code % 10: name for name, code in COLOR_CODES.items()}
_THEME = {
    "markdown.h1": "bold underline magenta",
    "markdown.h2": "bold magenta",
    "markdown.h3": "bold",
    "markdown.h4": "bold",
    "markdown.h5": "bold",
    "markdown.h6": "bold",
    "markdown.code": "cyan",
    "markdown.block_quote": "italic",
    "markdown.link": "none",
    "markdown.link_url": "blue",
    "markdown.item.bullet": "dim",
    "markdown.item.number": "dim",
}
_RICH = rich.console.Console(theme=Theme(_THEME), markup=False, emoji=False)


def render(source: str, width: int, has_color: bool = True) -> list[Line]:
    """Return Markdown as styled lines of at most `width` columns."""
    tokens = PARSER.parse(escape(source))
    deepest_level = min(DEEPEST_NESTING, width // INDENT_WIDTH - 1)
    if any(token.level > deepest_level for token in tokens):
        return wrap(source, width)  # Its indents would leave no room for the words.
    for block in tokens:
        for inline in block.children or ():
            _adapt_inline(inline, has_color)
    document = _Markdown("", hyperlinks=False)
    document.parsed = tokens
    return _lay_out(document, width)


def wrap(text: str, width: int, style: str = "") -> list[Line]:
    """Return plain text as lines, broken between words."""
    return _lay_out(Text(escape(text), style), width)


def _adapt_inline(token: Token, has_color: bool) -> None:
    token.content = escape(token.content)  # An entity may stand for a control, whose escape takes room.
    if token.type == "softbreak":
        token.type = "hardbreak"  # Models mean a line end as one.
    elif token.type == "code_inline" and not has_color:
        token.content = f"`{token.content}`"


# The elements that are drawn in our own way


class _Heading(markdown.Heading):
    """A heading that is not centred."""

    LEVEL_ALIGN = {}


class _Rule(markdown.MarkdownElement):
    def __rich_console__(self, console: rich.console.Console, options: ConsoleOptions) -> RenderResult:
        yield Text("─" * min(options.max_width, LONGEST_RULE), "dim")


class _Code(markdown.CodeBlock):
    """Code with no background, whose long lines are wrapped."""

    def __rich_console__(self, console: rich.console.Console, options: ConsoleOptions) -> RenderResult:
        if not self.text.plain:
            return
        text = _highlighter(self.lexer_name).highlight(self.text.plain)
        text.remove_suffix("\n")
        text.no_wrap = False
        yield Padding(text, (0, 0, 0, 2))


@lru_cache(32)
def _highlighter(language: str) -> Syntax:
    lexer = Syntax("", language).lexer  # Given only its name, rich would look it up for each use.
    return Syntax("", lexer or "text", theme="ansi_dark")


class _Table(markdown.TableElement):
    """A table in which no cell is cut short. Where the columns do not fit, each row becomes a list of fields."""

    def __rich_console__(self, console: rich.console.Console, options: ConsoleOptions) -> RenderResult:
        headings = []
        if self.header and self.header.row:
            headings = [cell.content for cell in self.header.row.cells]
        rows = []
        if self.body:
            rows = [[cell.content for cell in row.cells] for row in self.body.rows]
        if len(headings) * NARROWEST_CELL <= options.max_width:
            yield _as_table(headings, rows)
        else:
            yield from _as_fields(headings, rows)


def _as_table(headings: list[Text], rows: list[list[Text]]) -> Table:
    columns = [Column(heading, overflow="fold") for heading in headings]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for row in rows:
        table.add_row(*row)
    return table


def _as_fields(headings: list[Text], rows: list[list[Text]]) -> Iterable[Text]:
    empty_row = [Text()] * len(headings)  # With no rows, this still shows the headings.
    for row in rows or [empty_row]:
        for heading, cell in zip(headings, row, strict=False):
            yield Text.assemble((heading.plain, "bold"), ": ", cell)
        yield Text()


class _Markdown(markdown.Markdown):
    elements = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "hr": _Rule,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }


# From rich's segments to our lines


def _lay_out(renderable: RenderableType, width: int) -> list[Line]:
    """Return what rich draws, less any empty lines at its start and its end."""
    options = _RICH.options.update(width=max(width, 2), overflow="fold")
    rows = _RICH.render_lines(renderable, options, pad=False)
    filled = [index for index, row in enumerate(rows) if Segment.get_line_length(row)]
    if not filled:
        return []
    return [_as_line(row) for row in rows[filled[0] : filled[-1] + 1]]


def _as_line(row: Iterable[Segment]) -> Line:
    """Return a row's segments as spans, with no spaces at the end."""
    spans: list[Span] = [(segment.text, _style_names(segment.style)) for segment in Segment.simplify(row)]
    while spans:
        text, style = spans.pop()
        if text.strip(" "):
            return [*spans, (text.rstrip(" "), style)]
    return []


@lru_cache(256)
def _style_names(style: Style | None) -> str:
    """Return a style in our terms. It has only the terminal's own colours, so that light and dark themes both work."""
    if style is None:
        return ""
    names = [attribute for attribute in ATTRIBUTE_CODES if getattr(style, attribute)]
    if style.color and style.color.number:
        number = style.color.number % 8  # The bright colours follow the eight plain ones.
        if number in _COLOR_NAMES_BY_NUMBER:
            names.append(_COLOR_NAMES_BY_NUMBER[number])
    return " ".join(names)
