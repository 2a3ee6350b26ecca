"""Tables, and lists of named fields."""

from collections.abc import Iterable, Sequence

from infinity_daemon.frontends.cli.terminal import Line, Span, Style, clip, display_width

GAP = "  "
WIDEST_COLUMN = 100
NARROWEST_COLUMN = 16
"""A spare column is dropped rather than have others clipped to less than this."""

Row = Sequence[Span]
Field = tuple[str, Line]
"""A name and its value."""


def table(headings: Sequence[str], rows: Sequence[Row], width: int | None, spare: Sequence[str]) -> list[Line]:
    """Return a table, with a line for each row and no empty column.

    To fit `width`, long columns are clipped, and then those with the `spare` headings are dropped, in that order.
    """
    all_rows = [[(heading, "dim") for heading in headings], *rows]
    column_widths = {}
    for column in range(len(headings)):
        if any(row[column][0] for row in rows):
            column_widths[column] = max(display_width(clip(row[column][0], WIDEST_COLUMN)) for row in all_rows)
    if width is not None:
        spare_columns = [headings.index(heading) for heading in spare]
        column_widths = _fit_columns(column_widths, width, spare_columns)
    return [_row_line(row, column_widths) for row in all_rows]


def _fit_columns(natural_widths: dict[int, int], width: int, spare_columns: Sequence[int]) -> dict[int, int]:
    """Return the columns that stay, with the widths at which they fit."""
    kept = dict(natural_widths)

    def fits(widest: int) -> bool:
        return sum(min(natural, widest) for natural in kept.values()) + len(GAP) * (len(kept) - 1) <= width

    for column in spare_columns:
        if not fits(NARROWEST_COLUMN):
            kept.pop(column, None)
    widest = WIDEST_COLUMN
    while widest > 1 and not fits(widest):
        widest -= 1
    return {column: min(natural, widest) for column, natural in kept.items()}


def _row_line(row: Row, column_widths: dict[int, int]) -> Line:
    line: list[str | Span] = []
    padding = ""  # It is written only ahead of a cell with text, so that no line ends in spaces.
    for column, width in column_widths.items():
        text, style = row[column]
        text = clip(text, width)
        if text:
            line += [padding, (text, style)]
            padding = ""
        padding += " " * (width - display_width(text)) + GAP
    return line


def field_lines(fields: Sequence[Field], name_style: Style = "dim") -> list[Line]:
    """Return a line for each field, with the values lined up."""
    name_width = max(len(name) for name, _ in fields)
    return [[(name.ljust(name_width), name_style), GAP, *value] for name, value in fields]


def tall_field(name: str, values: Iterable[Line]) -> list[Field]:
    """Return the fields that show several lines under one name."""
    fields = []
    for value in values:
        fields.append((name, value))
        name = ""
    return fields
