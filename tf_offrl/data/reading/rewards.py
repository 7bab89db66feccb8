"""Each row's reward, where a formula gives it."""

import ast
import re

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core import formulas
from tf_offrl.data.reading.log import Log


def by_formula(log: Log, text: str) -> np.ndarray:
    columns = dict(zip(formulas.names_in(text), log.parts["formula"], strict=True))
    now, later = log.parts["observation"], log.parts.get("next_observation", [])
    stored = {a.name: b for a, b in zip(now, later, strict=True)} if len(now) == len(later) else {}
    unstored = {name for name, series in columns.items() if series.name not in stored}
    shifts = {by for name, by in formulas.references(text) if by < 0 or (by and name in unstored)}
    if shifts and log.settings.one_step:
        raise InputError("With TableColumns.one_step, a formula has no next or previous row.")
    if 1 in shifts:
        _end_with_observations(log)

    def lookup(name: str, offset: int) -> np.ndarray:
        series = columns[name]
        if offset == 1 and series.name in stored:
            series, offset = stored[series.name], 0
        # An episode's first row stands in for the one before it.
        moves = offset * ~(log.last if offset > 0 else log.first)
        values = series.rows[np.arange(len(log)) + moves]
        return values.reshape(-1) if values.size == len(values) else values

    found = formulas.evaluate(text, lookup)
    if found.shape not in ((), (len(log),)):
        raise InputError(
            "TableColumns.reward_formula must give one number a row. Take an entry of a list by "
            "its position, as in obs[0]."
        )
    if log.request.to_act_on:
        found = np.nan_to_num(found, posinf=0, neginf=0)
    with np.errstate(over="ignore"):
        rewards = np.where(log.final, 0, found).astype(np.float32)
    if len(rows := np.flatnonzero(~np.isfinite(rewards))):
        raise InputError(
            f"TableColumns.reward_formula={text!r} gives {rewards[rows[0]]}, and not a finite "
            f"number, at {log.places(rows)}."
        )
    if not log.request.to_act_on:
        _name_constant_terms(log, text, lookup)
    return rewards


def _name_constant_terms(log: Log, text: str, lookup: formulas.Lookup) -> None:
    """A penalty that the log never incurs teaches nothing, so it cannot keep a limit."""
    quoted = {name: f"quoted_{i}_" for i, name in enumerate(re.findall("`[^`]+`", text))}
    plain = re.sub("`[^`]+`", lambda found: quoted[found[0]], " ".join(text.splitlines()))
    originals = {key: name for name, key in quoted.items()}
    waiting = _terms(ast.parse(plain.strip(), mode="eval").body)
    for node in waiting:
        term = re.sub(r"quoted_\d+_", lambda found: originals[found[0]], ast.unparse(node))
        values = formulas.evaluate(term, lookup)
        if values.shape != (len(log),) or np.ptp(values := values[~log.final]) != 0:
            waiting += _terms(node)
        elif len(values) > 1:
            log.warnings.append(
                f"In TableColumns.reward_formula, the term {term} is {values[0] + 0:g} at every "
                "step, so it teaches a policy nothing. If it stands for a limit that the log never "
                "crosses, state that in Limits.never or Limits.mean."
            )


def _terms(node: ast.AST) -> list[ast.AST]:
    """The outermost things within `node` that are added, subtracted or tested."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return [node.left, node.right]
    found: list[ast.AST] = []
    for child in ast.iter_child_nodes(node):
        is_test = isinstance(child, ast.Compare) and not isinstance(node, ast.BoolOp)
        found += [child] if is_test else _terms(child)
    return found


def _end_with_observations(log: Log) -> None:
    """The reward of a last row would need a row that was never logged."""
    if len(rows := np.flatnonzero(log.last & ~log.final)):
        log.notes.append(
            f"The formula needs the next row, so {len(rows):,} last rows of episodes serve only "
            f"as observations: {log.places(rows)}."
        )
    log.final = log.last.copy()
