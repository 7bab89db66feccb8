"""report.html: one page that needs no other file, for whoever must approve a change."""

import base64
import html
import itertools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from tf_offrl.base import console, files, pictures
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.summary import find_warnings
from tf_offrl.evaluation.differences import Differences
from tf_offrl.plots.differences import draw_differences
from tf_offrl.workflows.selection.ranking import Selection

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
       max-width: 60em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d5dae1 }
.verdict { font-size: 1.2em; padding: .7em 1em; border-left: 6px solid #b58100;
           background: #fdf6e3 }
.better { border-color: #22763b; background: #eaf6ed }
.worse { border-color: #b3261e; background: #fcecea }
.table { overflow-x: auto }
table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; border-bottom: 1px solid #e3e7ec; text-align: left;
         overflow-wrap: normal }
img { max-width: 100%; margin: 1em 0 }
"""
_BLIND_SPOTS = (
    "Anything unlogged that swayed both the logged actions and their results, such as what an "
    "operator could see. Its effect would be credited to the actions.",
    "States and actions that the log does not hold. The estimators can only extrapolate to them.",
    "Changes to the system since the log was made, or seasons that it does not cover.",
    "Whatever the reward leaves out, such as wear, safety or fairness.",
    "The interval covers the limits of the data and the noise of fitting, but not an error that "
    "all the estimators share. It is no trial: run the policy in shadow, and then under watch.",
)


def write_page(
    path: Path,
    verdict: str,
    summary: Sequence[str],
    stages: Mapping[str, Selection],
    differences: Differences,
) -> None:
    """`summary` begins with the verdict's sentence. `stages` has a ranking under each heading."""
    pictures.require_replaceable(path)
    data = next(iter(stages.values())).data.whole
    body = [
        "<h1>Is this policy better?</h1>",
        f'<p class="verdict {html.escape(verdict)}">{html.escape(summary[0])}</p>',
        *map(_paragraph, summary[1:]),
        *_data(data),
        *(part for heading, each in stages.items() for part in _ranking(heading, each)),
        *_differences(differences),
        "<h2>What this estimate cannot see</h2>",
        _list(_BLIND_SPOTS),
    ]
    head = [
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f'<meta name="generator" content="{pictures.SIGNATURE}">',
        f"<title>Is this policy better?</title><style>{_STYLE}</style>",
    ]
    lines = [
        '<!doctype html><html lang="en"><head>',
        *head,
        "</head><body>",
        *body,
        "</body></html>",
    ]
    files.write_text(path, "\n".join(lines) + "\n")


def _data(data: Dataset) -> list[str]:
    seen, actions = data.observation_layout, data.action_layout
    facts = [
        f"{data.source or 'Data from memory'}: {data.n_transitions:,} steps in {data.n_episodes:,} "
        f"episodes, which return {data.returns.mean():.4g} on average.",
        f"Observations: {', '.join(seen.names[:40]) or seen.describe()}"
        + f" and {len(seen.names) - 40:,} more" * (len(seen.names) > 40),
        f"Actions: {'; '.join(filter(None, [', '.join(actions.names), actions.describe()]))}",
        *data.notes,
    ]
    warnings = find_warnings(data)
    told = (
        ["<h3>Warnings</h3>", _list(warnings)] if warnings else [_paragraph("It has no warnings.")]
    )
    return ["<h2>The data</h2>", _list(facts), *told]


def _ranking(heading: str, selection: Selection) -> list[str]:
    rows = [
        [
            str(rank),
            entrant.label,
            f"{row['estimate']:.4g}",
            f"{row['gain']:+.4g}",
            f"{row['gain_low']:+.4g} to {row['gain_high']:+.4g}",
            row["verdict"].replace("_", " "),
            "; ".join(row["warnings"]),
        ]
        for rank, row, entrant in zip(itertools.count(1), selection.rows, selection.entrants)
    ]
    return [
        f"<h2>{html.escape(heading)}</h2>",
        _paragraph(" ".join(selection.method())),
        _picture(selection.draw, "Each candidate's gain, with its interval"),
        _table(["rank", "candidate", "value", "gain", "95% interval", "verdict", "warnings"], rows),
    ]


def _differences(found: Differences) -> list[str]:
    change = (
        "chooses another action"
        if found.discrete
        else "moves an action by over a tenth of its range"
    )
    form = ".1%" if found.discrete else ".4g"
    rows = [
        [name, f"{before:{form}}", f"{after:{form}}"]
        for name, before, after in zip(found.actions, found.logged, found.chosen, strict=True)
    ]
    mean = "share" if found.discrete else "mean"
    inputs = [[each.name, f"{each.explained:.0%}"] for each in found.inputs[:6]]
    return [
        "<h2>Where the policy acts differently</h2>",
        _paragraph(f"In {found.changed:.0%} of the logged steps, the policy {change}."),
        _table(["action", f"logged {mean}", f"the policy's {mean}"], rows),
        _paragraph("The difference depends most on these inputs, each taken alone."),
        _table(["input", "share of the difference that it explains"], inputs),
        _picture(lambda path: draw_differences(path, found), "Mean actions against those inputs"),
    ]


def _paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def _list(items: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{html.escape(item)}</li>' for item in items)}</ul>"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    table = tabulate(rows, header, "html", disable_numparse=True, stralign=None)  # It escapes.
    return f'<div class="table">{table}</div>'


def _picture(draw: Callable[[Path], None], description: str) -> str:
    with tempfile.TemporaryDirectory() as folder, console.forgiving("The report lacks a picture"):
        draw(path := Path(folder, "picture.png"))
        encoded = base64.b64encode(path.read_bytes()).decode()
        return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{encoded}">'
    return ""
