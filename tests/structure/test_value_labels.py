"""`analyze` and the screener read a survival status in the same way."""

import numpy as np
import pandas as pd
import pytest

import unmiss
from unmiss.structure.value_labels import find_event_levels


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([0, 1], [1]),
        ([1, 2], [2]),
        (["0", "1"], ["1"]),
        ([False, True], [True]),
        (["Died", "survived"], ["Died"]),
        (["alive", "censored", "dead"], ["dead"]),
        (["censored", "progressed"], ["progressed"]),
        ([0], []),
        (["a", "b"], None),
        ([0, 1, 2], None),
        (["alive", "dead", "moved"], None),
    ],
)
def test_event_levels(levels, expected):
    assert find_event_levels(levels) == expected


@pytest.mark.parametrize("labels", [["survived", "died"], [1, 2], ["no", "relapsed"]])
def test_analyze_and_the_screener_agree_with_a_status_of_0_and_1(labels):
    rng = np.random.default_rng(0)
    features, events = pd.DataFrame(rng.normal(size=(80, 3)), columns=list("xyz")), rng.integers(2, size=80)
    months = rng.exponential(np.exp(-features["x"]))
    results = []
    for status in events, np.array(labels)[events]:
        target = pd.DataFrame({"months": months, "status": status})
        analysis = unmiss.analyze(features.join(target), "Surv(months, status) ~ x", m=2)
        results.append([*analysis.table["estimate"], *unmiss.GroupScreener().fit(features, target).ranking_["score"]])
    assert results[1] == pytest.approx(results[0])
    assert results[0][0] > 0.5
