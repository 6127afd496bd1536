import numpy as np
import pandas as pd
import pytest
from samples import survey, to_library, to_pandas, with_gaps
from scipy.stats import chi2_contingency

import unmiss
from unmiss.evaluate.ampute.api import amputation
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_structures
from unmiss.table.settings import ColumnSettings

MECHANISMS = ["mcar", "mar", "mnar"]


def independent(rows=4000):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "normal": rng.normal(size=rows),
            "skewed": rng.lognormal(size=rows),
            "count": rng.poisson(2, rows),
            "label": rng.choice(["a", "b", "c"], rows, p=[0.6, 0.3, 0.1]),
            "flag": rng.random(rows) < 0.3,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=rows), unit="D"),
        }
    )


def causes(table, gaps):
    """The columns whose true values each column's gaps depend on."""
    bins = {name: own if own.nunique() < 5 else pd.qcut(own, 4, duplicates="drop") for name, own in table.items()}
    return {
        name: {other for other in table if chi2_contingency(pd.crosstab(gaps[name], bins[other])).pvalue < 1e-4}
        for name in table
        if gaps[name].any()
    }


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_gaps_depend_on_what_they_should_and_nothing_else(mechanism):
    table = independent()
    done = amputation(detect_structures(table).base_table, 0.25, mechanism, 0)
    found = causes(table, done.table.isna())
    if mechanism == "mar":
        assert found == {name: {driver} for name, driver in done.drivers.items()}
        assert done.table[list(done.drivers.values())].notna().all().all()
    else:
        assert found == {name: {name} if mechanism == "mnar" else set() for name in table}


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_rate_is_exact_and_other_cells_are_kept(mechanism, library):
    table = with_gaps(survey(), 0.1)
    holed = to_pandas(unmiss.ampute(to_library(table, library), 0.3, mechanism))
    assert holed.isna().sum().sum() - table.isna().sum().sum() == round(0.3 * table.notna().sum().sum())
    assert holed.isna()[table.isna()].all().all()
    for name in table:
        assert holed[name].dropna().tolist() == table[name][holed[name].notna()].tolist()


def test_seeds_repeat_and_nmar_is_mnar():
    table = survey()
    assert unmiss.ampute(table, 0.2, "NMAR").equals(unmiss.ampute(table, 0.2, "mnar"))
    assert not unmiss.ampute(table).equals(unmiss.ampute(table, random_state=1))
    assert table.equals(survey())


def test_only_exclude_and_identifiers():
    table = independent(500).assign(customer_id=np.arange(500))
    done = amputation(
        detect_structures(
            table, DetectionOptions(ColumnSettings(only=["normal", "label"], exclude=["skewed", "count", "day"]))
        ).base_table,
        0.2,
        "mar",
        0,
    )
    assert done.drivers == {"normal": "flag", "label": "flag"}
    assert done.table.isna().sum().tolist() == [100, 0, 0, 100, 0, 0, 0]
    assert unmiss.ampute(table)["customer_id"].equals(table["customer_id"])


def test_a_nearly_constant_column_does_not_drive():
    table = detect_structures(independent(500)[["normal", "skewed"]].assign(rare=np.arange(500) < 5)).base_table
    assert all("rare" not in amputation(table, 0.2, "mar", seed).drivers.values() for seed in range(10))


def test_no_row_or_column_is_emptied():
    holed = unmiss.ampute(np.random.default_rng(0).normal(size=(300, 3)), 0.4)
    assert np.isnan(holed).mean() == 0.4
    assert not np.isnan(holed).all(axis=1).any()
    assert not np.isnan(unmiss.ampute(np.arange(8).reshape(4, 2), 0.99)).all(axis=0).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": 0}, "above 0 and below 1"),
        ({"rate": 1}, "above 0 and below 1"),
        ({"rate": float("nan")}, "above 0 and below 1"),
        ({"rate": 20}, "write 0.2"),
        ({"mechanism": "mcr"}, "Did you mean 'mcar'"),
        ({"mechanism": "mar", "rate": 0.9}, "Lower the rate"),
        ({"only": "hieght"}, "Did you mean 'height'"),
        ({"exclude": list(survey())}, "No column has cells to hide"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(unmiss.InputError, match=message):
        unmiss.ampute(survey(), **settings)
