"""Tables and lists of fields."""

from collections.abc import Iterable, Sequence

from infinity_daemon.frontends.cli.terminal import Line, Span, Style, clip, columns

GAP = "  "
WIDEST_COLUMN = 100
NARROWEST_COLUMN = 16


def table(heads: Sequence[str], rows: Sequence[Sequence[Span]], width: int | None, spare: Sequence[str]) -> list[Line]:
    """One line a row. To fit `width`, long columns are clipped, and then the `spare` ones go, in that order."""
    cells: list[Sequence[Span]] = [[(head, "dim") for head in heads], *rows]
    natural = {
        column: max(columns(clip(row[column][0], WIDEST_COLUMN)) for row in cells)
        for column in range(len(heads))
        if any(row[column][0] for row in rows)
    }

    def needed(cap: int) -> int:
        return sum(min(size, cap) + len(GAP) for size in natural.values()) - len(GAP)

    cap = WIDEST_COLUMN
    if width is not None:
        for head in spare:
            if needed(NARROWEST_COLUMN) > width:
                natural.pop(heads.index(head), None)
        while cap > 1 and needed(cap) > width:
            cap -= 1

    lines: list[Line] = []
    for row in cells:
        line: list[str | Span] = []
        padding = ""
        for column, size in natural.items():
            if text := clip(row[column][0], min(size, cap)):
                line += [padding, (text, row[column][1])]
                padding = ""
            padding += " " * (min(size, cap) - columns(text)) + GAP
        lines.append(line)
    return lines


def fields(named: Iterable[tuple[str, Line]], style: Style = "dim") -> list[Line]:
    rows = list(named)
    width = max(len(name) for name, _ in rows)
    return [[(name.ljust(width), style), GAP, *value] for name, value in rows]
