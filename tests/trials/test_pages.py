"""What reports share, and a trial's own."""

import html
import re
from pathlib import Path

import numpy as np

from tests.trials.test_judging import judge, visit
from tf_offrl.base.console import figure
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.evaluation.differences import Sample
from tf_offrl.workflows.pages import behaviour, page


def test_figures_read_as_people_write_them():
    values = (-27_680.4, 0.025134, 1.5, 0, 999.6, 1e-9)
    assert list(map(figure, values)) == ["-27,680", "0.0251", "1.5", "0", "1,000", "1e-09"]
    assert page.Gain(50, 20, 80, -200, "", "").shares == ["+25%", "+10%", "+40%"]
    assert page.Gain(-5e-6, -0.2041, 0.2041).ends == [0, -0.204, 0.204]
    assert not page.Gain(0.6, 0.1, 1.1, 0.07, "", "").shares


def test_curves_and_trees_recover_a_known_rule():
    rng = np.random.default_rng(0)
    seen = np.column_stack([rng.uniform(290, 296, 2000), rng.random((2000, 2)).round()])
    layout = ActionLayout(
        (2,),
        (0, 0),
        (100, 1),
        names=("阀门", "fan"),
        levels=((), (0, 1)),
        texts=((), ("off", "on")),
    )
    chosen = np.column_stack([(293 - seen[:, 0]) / 3, seen[:, 1] - 0.5])
    logged = np.tile([0, -0.5], (2000, 1))
    found = behaviour.describe(Sample(seen, ["K", "mode=night", "x"], logged, chosen, layout), "it")
    captions = {(each.title, each.x_title): each.caption for each in found.curves}
    assert len(captions) == 2
    assert re.search(
        r"290\.[23].* 295\.7.*falls from 9\d to \d under.*near 50", captions["阀门", "K"]
    )
    trees = {each.action: each for each in found.trees}
    assert [rule[:3] for rule in trees["fan"].rules] == [
        ["mode is not night", "off (100%)", "off (100%)"],
        ["mode is night", "on (100%)", "off (100%)"],
    ]
    assert "100%" in trees["fan"].fidelity and re.search(r"9\d%", trees["阀门"].fidelity)


def test_a_trials_report_leads_with_the_decision_and_keeps_text_as_text(shop, fresh):
    log, _ = visit(fresh(shop), 100, 2)
    found = judge(log.assign(**{"<img src=x>備考": 1}), report="trial.html")
    text = Path("trial.html").read_text(encoding="utf-8")
    assert "&lt;img src=x&gt;備考" in text and not re.search("<img|<script|https?:", text)
    wanted = ("<h1>Deploy", figure(found["gain"], signed=True), "mean cost <= 1.5", "export_policy")
    wanted += ("does differently", "segment is loyal", 'class="band"', "assumptions", "was read")
    places = [html.unescape(text).index(each) for each in wanted]
    assert places == sorted(places)
