"""Format plain text, in which no markup is interpreted and users' text stays text."""

import textwrap
from collections.abc import Iterable, Sequence

_WIDTH = 110


def printable(text: str) -> str:
    """Spell out the control characters in users' text, so that it cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def shortened(text: str, most: int = 28) -> str:
    """Cut a user's name or value to fit in a drawing."""
    shown = printable(text)
    return shown if len(shown) <= most else shown[: most - 1] + "…"


def wrapped(text: str) -> str:
    """Make text printable, and wrap it to the terminal's width."""
    return textwrap.fill(printable(text), _WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def plain_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def count(number: int) -> str:
    """Format a count of any size: those of queries can pass what a float holds."""
    digits = str(number)
    return f"{number:,}" if len(digits) <= 12 else f"{digits[0]}.{digits[1]}e{len(digits) - 1}"


def amount(number: float) -> str:
    """Format a number in a label's units, to three significant digits."""
    return f"{float(f'{number:.3g}'):,.10g}"


def quoted(names: Iterable[str]) -> str:
    """List users' names in a sentence, such as “a”, “b” and “c”."""
    return joined(f"“{name}”" for name in names)


def joined(parts: Iterable[str]) -> str:
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last


def uncapitalised(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]


def capitalised(clause: str) -> str:
    return clause[0].upper() + clause[1:]


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 1 else "<1 s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"
