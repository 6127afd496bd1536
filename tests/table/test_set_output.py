"""Results come in the library that was asked for, whichever went in."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import statsmodels.api as sm
from samples import survey, to_library, to_pandas, with_gaps
from statsmodels.formula.api import ols, phreg

import unmiss

TABLE = with_gaps(survey(80)).drop(columns="size")
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.Table}


@pytest.mark.parametrize("wanted", ["pandas", "polars"])
@pytest.mark.parametrize("library", FRAMES)
def test_set_output(library, wanted):
    table, y = to_library(TABLE, library), survey(80)["team"]
    for estimator in unmiss.Imputer(add_indicator=True), unmiss.GroupScreener(top=7):
        expected = to_pandas(estimator.fit_transform(table, y))
        with sklearn.config_context(transform_output=wanted):
            results = [estimator.transform(table)]
        for result in *results, estimator.set_output(transform=wanted).fit_transform(table, y):
            assert type(result) is FRAMES[wanted]
            assert to_pandas(result).astype(expected.dtypes).equals(expected)
            assert to_pandas(result)["joined"].dtype.kind == "M"


def test_pool_returns_the_library_of_the_fits():
    table = survey(80)[["height", "weight"]].astype(float)
    for fit, library in [
        (ols("height ~ weight", table).fit(), "pandas"),
        (phreg("height ~ weight", table).fit(), "pandas"),
        (sm.PHReg(table["height"], table[["weight"]]).fit(), "pandas"),
        (sm.OLS(*table.to_numpy().T).fit(), "polars"),
    ]:
        assert type(unmiss.pool([fit, fit])) is FRAMES[library]
    for make, library in (pd.Series, "pandas"), (pl.Series, "polars"), (pa.array, "pyarrow"), (np.array, "polars"):
        assert type(unmiss.pool([make([1.0, 2.0]), make([2.0, 2.5])], [make([1.0, 1.0])] * 2)) is FRAMES[library]
