"""What a training command says when it ends."""

from typing import TYPE_CHECKING

from tf_offrl.base import console, pictures
from tf_offrl.base.console import command_line

if TYPE_CHECKING:
    from tf_offrl.runs.run import Run


def summarize(run: "Run") -> None:
    step = run.steps[-1]
    rows = [row for row in run.evaluations if row["step"] == step]
    curves = pictures.free_path(run.root_dir / "curves.png")
    lines = [
        f"\nFinished at step {step:,}." + (f" Curves are in {curves}" if curves.exists() else "")
    ]
    width = max([len("the data"), *(len(row["policy"]) for row in rows)])
    if data := run.info.dataset:
        lines.append(f"  {'the data':<{width}}  return {console.rounded(data.return_mean):>9}")
    for row in rows:
        line = (
            f"  {row['policy']:<{width}}  return {console.rounded(row['return_mean']):>9} ± "
            f"{console.rounded(row['return_std'])}"
        )
        line += f" over {len(row['returns'])} episodes"
        if row["normalized_score"] is not None:
            line += f", normalised {row['normalized_score']:.1f}"
        if "success_rate" in row:
            line += f", {row['success_rate']:.0%} successes"
        lines.append(line + (" (default)" if row is rows[0] and len(rows) > 1 else ""))
    for warning in run.info.warnings:
        lines.append(f"Warning: At step {warning.step:,}: {warning.text}")
    if rows:
        lines.append(f"Next: {command_line('evaluate', root_dir=run.root_dir, checkpoint='all')}")
    else:
        lines.append("There were no rollouts, so nothing yet says how good the policy is.")
        if not run.experiment.holdout:
            lines.append("To call it better than the log, train with --holdout or judge new data.")
        lines.append(f"Next: {command_line('select_policy', root_dir=run.root_dir)}")
    console.say("\n".join(lines))
