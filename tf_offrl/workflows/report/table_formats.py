"""A table as Markdown, LaTeX or CSV. Text stays text in each."""

import csv
import dataclasses
import io
import re
from collections.abc import Callable

from tabulate import tabulate

from tf_offrl.base import console

Cell = str | int | float | None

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
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


@dataclasses.dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[Cell]]

    def is_text(self, column: int) -> bool:
        return any(isinstance(row[column], str) for row in self.rows)


def to_markdown(table: Table) -> str:
    """Unpadded, unlike tabulate's, so that a long label changes one line of a stored report."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    rule = ["---" if table.is_text(column) else "---:" for column in range(len(table.header))]
    rows = [table.header, rule, *([_show(cell, escape) for cell in row] for row in table.rows)]
    return f"{table.caption}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    body = tabulate(
        [[_show(cell, escape) for cell in row] for row in table.rows],
        [escape(name) for name in table.header],
        "latex_raw",
        colalign=["left" if table.is_text(i) else "right" for i in range(len(table.header))],
        disable_numparse=True,
    )
    caption = rf"\caption{{{escape(table.caption)}}}"
    return "\n".join([r"\begin{table}", r"\centering", caption, body, r"\end{table}"]) + "\n"


def inert(cell: Cell) -> Cell:
    is_formula = isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@")
    return f"'{cell}" if is_formula else cell  # A spreadsheet would run it.


def to_csv(table: Table) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [table.header, *(map(inert, row) for row in table.rows)]
    )
    return text.getvalue()


FORMATS = {"markdown": (to_markdown, ".md"), "latex": (to_latex, ".tex"), "csv": (to_csv, ".csv")}


def _show(cell: Cell, escape: Callable[[str], str]) -> str:
    if isinstance(cell, str):
        return escape(" ".join(cell.split()))
    if isinstance(cell, float):
        return console.rounded(cell)
    return "" if cell is None else f"{cell:,}"
