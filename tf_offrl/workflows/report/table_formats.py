"""A table as Markdown, LaTeX or CSV. Text stays text in each."""

import csv
import dataclasses
import io
import re
from collections.abc import Callable
from typing import NamedTuple

from tabulate import tabulate

from tf_offrl.base import console


class Spread(NamedTuple):
    """Shown as mean ± deviation. In CSV it takes two columns."""

    mean: float | None
    std: float | None


Cell = str | int | float | Spread | None

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


@dataclasses.dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    decimals: int | None = None  # By default one, or more for a small number.

    def texts(self, escape: Callable[[str], str]) -> list[list[str]]:
        """The header, and then the rows."""
        rows: list[list[Cell]] = [[*self.header], *self.rows]
        return [[escape(_show(cell, self.decimals)) for cell in row] for row in rows]

    def is_text(self, column: int) -> bool:
        return any(isinstance(row[column], str) for row in self.rows)


def to_markdown(table: Table) -> str:
    """Unpadded, unlike tabulate's, so that a long label changes one line of a stored report."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    rule = ["---" if table.is_text(column) else "---:" for column in range(len(table.header))]
    header, *rows = table.texts(escape)
    lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
    return f"{escape(_show(table.caption))}\n\n{''.join(lines)}"


def to_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    header, *rows = table.texts(escape)
    body = tabulate(
        rows,
        header,
        "latex_raw",
        colalign=["left" if table.is_text(i) else "right" for i in range(len(table.header))],
        disable_numparse=True,
    )
    caption = rf"\caption{{{escape(_show(table.caption))}}}"
    return "\n".join([r"\begin{table}", r"\centering", caption, body, r"\end{table}"]) + "\n"


def inert(cell: Cell) -> Cell:
    is_formula = isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@")
    return f"'{cell}" if is_formula else cell  # A spreadsheet would run it.


def to_csv(table: Table) -> str:
    header: list[Cell] = []
    for column, name in enumerate(table.header):
        is_spread = any(isinstance(row[column], Spread) for row in table.rows)
        header += [name, f"{name} std"] if is_spread else [name]
    rows = [[part for cell in row for part in _parts(cell)] for row in table.rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in (header, *rows))
    return text.getvalue()


FORMATS = {"markdown": (to_markdown, ".md"), "latex": (to_latex, ".tex"), "csv": (to_csv, ".csv")}


def _parts(cell: Cell) -> tuple[Cell, ...]:
    return cell if isinstance(cell, Spread) else (cell,)


def _show(cell: Cell, decimals: int | None = None) -> str:
    if isinstance(cell, str):
        return " ".join(cell.split())
    if isinstance(cell, Spread):
        mean = _show(cell.mean, decimals)
        if cell.std is None:
            return mean
        return f"{mean} ± {_show(cell.std, 1 if abs(cell.mean or 0) >= 1 else None)}"
    if isinstance(cell, float):
        return console.rounded(cell) if decimals is None else f"{cell:.{decimals}f}"
    return "" if cell is None else f"{cell:,}"
