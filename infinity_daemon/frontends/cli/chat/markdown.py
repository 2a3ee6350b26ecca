"""Markdown as lines. Start at `render`.

rich lays the text out, and only its words and styles are kept. So they are escaped like all other output, and there
is no way to a hyperlink: a link's target is printed after its text.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import dropwhile

from markdown_it import MarkdownIt
from rich import box, markdown
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax
from rich.table import Column, Table
from rich.text import Text
from rich.theme import Theme

from infinity_daemon.frontends.cli.terminal import COLORS, EFFECTS, Line, Span, escape

# These rules would hide text: HTML, the definitions of links, and the addresses of images.
PARSER = MarkdownIt(options_update={"html": False}).enable(["table", "strikethrough"])
PARSER.disable(["reference", "image", "autolink"])
DEEPEST_NESTING = 16
NARROWEST_CELL = 10

_COLOR_NAMES = {code % 10: name for name, code in COLORS.items()}
_THEME = {
    **{f"h{level}": "bold" for level in range(3, 7)},
    "h1": "bold underline magenta",
    "h2": "bold magenta",
    "code": "cyan",
    "block_quote": "italic",
    "link": "none",
    "link_url": "blue",
    "item.bullet": "dim",
    "item.number": "dim",
}
_CONSOLE = Console(
    theme=Theme({f"markdown.{name}": style for name, style in _THEME.items()}), markup=False, emoji=False
)


class _Heading(markdown.Heading):
    LEVEL_ALIGN = {}


class _Rule(markdown.MarkdownElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text("─" * min(options.max_width, 40), "dim")


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if code := self.text.plain:
            text = _highlighter(self.lexer_name).highlight(code)
            text.remove_suffix("\n")
            text.no_wrap = False
            yield Padding(text, (0, 0, 0, 2))


@lru_cache(32)
def _highlighter(language: str) -> Syntax:
    return Syntax("", Syntax("", language).lexer or "text", theme="ansi_dark")


class _Table(markdown.TableElement):
    """No cell is cut short. Where the columns do not fit, each row becomes a list of fields."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        heads = [cell.content for cell in self.header.row.cells] if self.header and self.header.row else []
        rows = [[cell.content for cell in row.cells] for row in self.body.rows] if self.body else []
        if len(heads) * NARROWEST_CELL <= options.max_width:
            columns = (Column(head, overflow="fold") for head in heads)
            table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
            for row in rows:
                table.add_row(*row)
            yield table
            return
        for row in rows or [[Text()] * len(heads)]:
            yield from (Text.assemble((head.plain, "bold"), ": ", cell) for head, cell in zip(heads, row, strict=False))
            yield Text()


class _Markdown(markdown.Markdown):
    elements = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "hr": _Rule,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }


def render(source: str, width: int, has_color: bool = True) -> list[Line]:
    tokens = PARSER.parse(escape(source))
    if any(token.level > min(DEEPEST_NESTING, width // 4 - 1) for token in tokens):
        return wrap(source, width)  # Its indents would leave no room for the words.
    for token in (child for parent in tokens for child in parent.children or ()):
        token.content = escape(token.content)  # An entity may stand for a control, whose escape takes room.
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.type == "code_inline" and not has_color:
            token.content = f"`{token.content}`"
    document = _Markdown("", hyperlinks=False)
    document.parsed = tokens
    return _lines(document, width)


def wrap(text: str, width: int, style: str = "") -> list[Line]:
    """Plain text, broken between words."""
    return _lines(Text(escape(text), style), width)


def _lines(renderable: RenderableType, width: int) -> list[Line]:
    options = _CONSOLE.options.update(width=max(width, 2), overflow="fold")
    rows = _CONSOLE.render_lines(renderable, options, pad=False)
    for _ in range(2):
        rows = list(dropwhile(lambda row: not Segment.get_line_length(row), rows))[::-1]
    return [_spans(row) for row in rows]


def _spans(row: Iterable[Segment]) -> Line:
    spans: list[Span] = [(segment.text, _names(segment.style)) for segment in Segment.simplify(row)]
    while spans and not spans[-1][0].strip(" "):
        spans.pop()
    return [*spans[:-1], (spans[-1][0].rstrip(" "), spans[-1][1])] if spans else []


@lru_cache(256)
def _names(style: Style | None) -> str:
    """Only the terminal's own colours are used, so that light and dark themes both work."""
    names = [effect for effect in EFFECTS if getattr(style, effect, False)]
    if style and style.color and style.color.number and (color := _COLOR_NAMES.get(style.color.number % 8)):
        names.append(color)
    return " ".join(names)
