"""Formats tables as aligned text and as Markdown. No cell is wrapped, truncated or interpreted as markup."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from sweep.model.units import printable

# Text and its rich style.
Line = tuple[str, str]

_GAP = "  "
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~#@$!:]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class TextColumn:
    """One column of a table, with its title and its cells already formatted as text."""

    title: str
    cells: Sequence[str]
    numeric: bool = False
    is_user_defined: bool = False  # an axis or a metric, whose title is the user's own
    style: str = ""  # a class of the page's style sheet
    folded: Sequence[Sequence[str]] = ()  # for each cell, further lines that open on the page


def non_empty(columns: Iterable[TextColumn]) -> list[TextColumn]:
    return [column for column in columns if any(column.cells)]


def _cell_width(text: str) -> int:
    """Return the width of the text in terminal cells."""
    if text.isascii() or max(text) <= "ÿ":
        return len(text)
    from rich.cells import cell_len  # slow to load

    return cell_len(text)


def column_width(column: TextColumn) -> int:
    """Return the width that a column takes in `table_lines`, including the gap after it."""
    return max(_cell_width(printable(cell)) for cell in (column.title, *column.cells)) + len(_GAP)


def _padded_cells(column: TextColumn) -> Iterator[str]:
    width = column_width(column) - len(_GAP)
    for cell in map(printable, (column.title, *column.cells)):
        gap = " " * (width - _cell_width(cell))
        yield gap + cell if column.numeric else cell + gap


def table_lines(columns: Sequence[TextColumn], styles: Sequence[str] = ()) -> Iterator[Line]:
    """Lay out columns as aligned lines: a bold header, then each row with its style from `styles`."""
    padded = map(_padded_cells, non_empty(columns))
    lines = (_GAP.join(cells).rstrip() for cells in zip(*padded, strict=True))
    return zip(lines, ["bold", *(styles or [""] * len(columns[0].cells))], strict=True)


def show(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    """Print lines to a stream, which defaults to standard output. Styles apply only on a terminal."""
    stream = stream or sys.stdout
    lines = ((_encodable(printable(text), stream), style) for text, style in lines)
    if stream.isatty():
        from rich.console import Console  # only a terminal needs it
        from rich.text import Text

        console = Console(file=stream)
        for text, style in lines:
            console.print(Text(text, style), soft_wrap=True)
    else:
        stream.writelines(f"{text}\n" for text, _ in lines)
    stream.flush()


def _encodable(text: str, stream: TextIO) -> str:
    """Replace the characters that the stream's encoding cannot write."""
    encoding = stream.encoding or "utf-8"
    if not "±".encode(encoding, "ignore"):
        text = text.replace("±", "~")
    return text.encode(encoding, "backslashreplace").decode(encoding)


def markdown_text(text: str) -> str:
    """Escape text so that Markdown shows it literally."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))


def markdown_table(columns: Sequence[TextColumn]) -> Iterator[str]:
    """Yield the lines of a Markdown table, leaving out the empty columns."""
    columns = non_empty(columns)
    yield _markdown_row(markdown_text(column.title) for column in columns)
    yield _markdown_row("--:" if column.numeric else "---" for column in columns)
    for cells in zip(*(column.cells for column in columns), strict=True):
        yield _markdown_row(map(markdown_text, cells))


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
