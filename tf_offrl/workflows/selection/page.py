"""report.html: one page that needs no other file, for whoever must approve a change."""

import base64
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jinja2

from tf_offrl.base import console, files, pictures
from tf_offrl.base.errors import listed
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.summary import find_warnings
from tf_offrl.evaluation.differences import Differences
from tf_offrl.plots.differences import draw_differences
from tf_offrl.workflows.selection.ranking import Selection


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
    form = ".1%" if differences.discrete else ".4g"
    means = zip(differences.actions, differences.logged, differences.chosen, strict=True)
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        signature=files.SIGNATURE,
        verdict=verdict,
        summary=summary,
        facts=_facts(data),
        warnings=find_warnings(data),
        stages=[
            (heading, each.method(), _picture(each.draw), _ranking(each))
            for heading, each in stages.items()
        ],
        found=differences,
        actions=[[name, f"{before:{form}}", f"{after:{form}}"] for name, before, after in means],
        inputs=[[each.name, f"{each.explained:.0%}"] for each in differences.inputs[:6]],
        differences=_picture(lambda path: draw_differences(path, differences)),
    )
    files.write_text(path, page)


def _facts(data: Dataset) -> list[str]:
    seen, actions = data.observation_layout, data.action_layout
    return [
        f"{data.source or 'Data from memory'}: {data.n_transitions:,} steps in {data.n_episodes:,} "
        f"episodes, which return {data.returns.mean():.4g} on average.",
        f"Observations: {listed(seen.names, 40) or seen.describe()}",
        f"Actions: {'; '.join(filter(None, [listed(actions.names), actions.describe()]))}",
        *data.notes,
    ]


def _ranking(selection: Selection) -> list[list[str]]:
    return [
        [
            str(index + 1),
            selection.entrants[index].label,
            f"{row['estimate']:.4g}",
            f"{row['gain']:+.4g}",
            f"{row['gain_low']:+.4g} to {row['gain_high']:+.4g}",
            row["verdict"].replace("_", " "),
            "; ".join(row["warnings"]),
        ]
        for index, row in enumerate(selection.rows)
    ]


def _picture(draw: Callable[[Path], None]) -> str:
    with tempfile.TemporaryDirectory() as folder, console.forgiving("The report lacks a picture"):
        draw(path := Path(folder, "picture.png"))
        return base64.b64encode(path.read_bytes()).decode()
    return ""
