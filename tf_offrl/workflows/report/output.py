"""Writing a report's files, in place of an earlier report's and of nothing else."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tf_offrl.base import console, files, pictures
from tf_offrl.base.errors import cannot_write
from tf_offrl.evaluation import aggregates
from tf_offrl.plots import study as plots
from tf_offrl.workflows.report.study import RETURN, Study
from tf_offrl.workflows.report.table_formats import FORMATS, Table

_MANIFEST = ".tf_offrl-report.json"  # CSV has no place for a signature.


def write_tables(folder: Path, tables: Mapping[str, Table]) -> None:
    """An empty table has no file."""
    texts = {
        f"{name}{suffix}": render(table) if table.rows else None
        for name, table in tables.items()
        for render, suffix in FORMATS.values()
    }
    manifest = files.Manifest(folder / _MANIFEST, texts, (), "report's")
    manifest.claim([name for name, text in texts.items() if text])
    for name in _PICTURES:
        pictures.require_replaceable(folder / name)
    try:
        with manifest.replacing({}) as scratch:
            for name, text in texts.items():
                if text:
                    files.write_text(scratch / name, text)
    except OSError as error:
        raise cannot_write(f"the report to {folder}", error) from error


def draw_pictures(folder: Path, study: Study) -> None:
    for name, draw in _PICTURES.items():
        with console.forgiving(f"{name} was not drawn"):
            if files.is_signed(folder / name):  # This report may have nothing to draw there.
                (folder / name).unlink()
            draw(folder / name, study)


def _curves(path: Path, study: Study) -> None:
    curves = {key: [run.curve for run in study.finished(*key)] for key in study.groups}
    logged = {dataset: study.data_score(dataset, RETURN) for dataset in study.datasets}
    if curves := {key: seeds for key, seeds in curves.items() if seeds}:
        plots.draw_curves(path, curves, logged, study.agents)


def _profiles(path: Path, study: Study) -> None:
    if compared := study.comparison(normalised=True):
        low, high = compared.extent
        margin = 0.05 * (high - low) or 1.0
        thresholds = np.linspace(low - margin, high + margin, 500)
        found = {agent: aggregates.profile(x, thresholds) for agent, x in compared.scores.items()}
        plots.draw_profiles(path, thresholds, found, len(compared.datasets), study.agents)


_PICTURES = {"curves.png": _curves, "profiles.png": _profiles}
