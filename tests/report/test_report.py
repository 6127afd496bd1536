import functools
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from samples import survey, with_gaps

import unmiss
from unmiss.baselines import KNNImputer
from unmiss.jobs.fill_page import FillRecord
from unmiss.jobs.summary import FillCounts, Summary, summarise_columns
from unmiss.screen.page import screen_report
from unmiss.screen.result import GapPattern, ScreenResult

SCRIPT, FORMULA, STEERING = "<script>alert(1)</script>", "$\\frac{ & }$ 身長", '"><img src=x>\x1b[2J\u202e'
NAMES = {"height": SCRIPT, "weight": FORMULA, "size": STEERING}
TABLE = with_gaps(survey()).assign(team=lambda t: t["team"].replace("north", "</svg><b>")).rename(columns=NAMES)
KINDS = ["describe", "fill", "compare", "screen"]

# Run in the browser: what a reader would see of each report, each in a frame of its own.
MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify([...frames_.children].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const outside = text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return inner.left < outer.left - 6 || inner.right > outer.right + 6 || inner.bottom > outer.bottom + 6;
  };
  return {
    text: page.body.textContent,
    injected: all("script, img, svg b").length,
    plots: all("svg").map(plot => plot.getBoundingClientRect().height),
    clipped: all("svg text").filter(outside).map(text => text.textContent),
    smallest: Math.min(...all("svg text, .names div").map(text => text.getBoundingClientRect().height)),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    height: page.body.scrollHeight,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
  };
}))</script>"""


def filled_report(table, imputer):
    examined = imputer._fit(table)
    record = FillRecord(examined, 0.9)
    record.add(examined, imputer.fitted_.predict(examined, 1, 0.9))
    columns = summarise_columns(examined.schema, FillCounts.of(examined), imputer.fitted_.quality)
    return record.report(Summary("any", len(table), columns, []))


def screening(groups):
    scores = np.geomspace(12, 0.01, len(groups))
    patterns = [GapPattern(groups[:2], 9, [STEERING], 0.1)]
    figures = scores, 10**-scores, np.minimum(1, len(groups) * 10**-scores), np.full(len(groups), 0.1)
    members = [[name] for name in groups]
    head = "default", FORMULA, {"a": 30, SCRIPT: 20}, len(groups), 2, groups, members
    return ScreenResult(*head, *figures, 2, "the top 2", 1, patterns, {}, [])


@functools.cache
def report(kind):
    if kind == "describe":
        return unmiss.describe(TABLE)
    if kind == "fill":
        return filled_report(TABLE, KNNImputer())
    if kind == "compare":
        return unmiss.compare(TABLE, {SCRIPT: "knn", FORMULA: "mode"}, STEERING, folds=2, repeats=1, mechanisms="mar")
    if kind == "screen":
        return screen_report(screening([SCRIPT, FORMULA, *(f"g{i}" for i in range(10_000))]))
    rng = np.random.default_rng(0)
    x = np.where(rng.random((40, 10_000)) < 0.05, np.nan, rng.normal(size=(40, 10_000)))
    x[:20, 0] = np.nan
    return unmiss.describe(pl.DataFrame(x, schema=[SCRIPT, *(f"gene {i}" for i in range(9_999))]))


@functools.cache
def page(kind):
    return report(kind).to_html()


@pytest.mark.parametrize("kind", KINDS)
def test_users_text_stays_text_and_nothing_is_fetched(kind):
    assert html.escape(SCRIPT) in page(kind)
    assert not re.search(r"<script|<img|</svg><b>|\x1b|\u202e|https?:|@import", page(kind))
    assert all(address.startswith(("#", "data:")) for address in re.findall(r'(?:href="|url\()(.{5})', page(kind)))
    assert SCRIPT in str(report(kind))
    assert all(line.isprintable() for line in str(report(kind)).split("\n"))


def test_writing_and_notebooks(tmp_path):
    report("screen").to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8") == page("screen")
    fragment = report("screen")._repr_html_()
    assert "<body" not in fragment
    assert all(rule.startswith(".unmiss") for rule in re.findall(r"^\s*([^@\s].*?) \{\s", fragment, re.MULTILINE))
    with pytest.raises(unmiss.InputError, match="Cannot write"):
        report("screen").to_html(tmp_path / "absent" / "report.html")


def test_the_fill_report_counts_what_was_filled_and_left():
    table = with_gaps(survey()).assign(empty=np.nan)
    imputer = KNNImputer()
    content = filled_report(table, imputer).page
    assert content.facts[-1] == (f"{table.isna().sum().sum() - 200:,}", "filled")
    assert "Left 200 gaps in empty" in str(content.reading)
    height = next(row for row in content.sections[0].parts[0].rows if row[0] == "height")
    assert float(height[3].text) == pytest.approx(imputer.quality_["error"][0], rel=0.01)
    assert "nothing changed" in str(filled_report(survey(), imputer))
    assert "<svg" in filled_report(table[["height", "weight"]].to_numpy(), imputer).to_html()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_pages_are_readable_in_a_browser(tmp_path):
    shown = [(kind, width) for kind in [*KINDS, "wide"] for width in (1100, 400)]
    frames = "".join(f'<iframe width="{width}" srcdoc="{html.escape(page(kind))}"></iframe>' for kind, width in shown)
    (tmp_path / "all.html").write_text(f'<meta charset="utf-8"><div id="frames_">{frames}</div>{MEASURE}', "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "all.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    measured = json.loads(html.unescape(dumped[dumped.index("<body>") + 6 : dumped.rindex("</body>")]))
    for (kind, width), seen in zip(shown, measured, strict=True):
        assert SCRIPT in seen["text"]
        assert (seen["injected"], seen["fetched"], seen["overflow"], seen["clipped"]) == (0, 0, 0, []), (kind, width)
        assert len(seen["plots"]) == {"compare": 5, "fill": 2}.get(kind, 1)
        assert min(seen["plots"]) > 80
        assert seen["smallest"] >= 7
        assert seen["height"] < 6_000
    assert len(page("wide")) < 500_000
