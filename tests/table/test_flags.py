"""A missing cell beside a single label may mean "no", and is never filled by default."""

import numpy as np
import pandas as pd
import pytest

from unmiss import Imputer, multiply_impute


def make_table(flag, row_count=200, missing_count=3):
    x = np.random.default_rng(0).normal(size=row_count)
    flags = [None] * missing_count + [flag] * (row_count - missing_count)
    return pd.DataFrame({"x": x, "y": np.where(np.arange(row_count) % 4, 2 * x, np.nan), "flag": flags})


@pytest.mark.parametrize("flag", ["Y", 1.0, True])
@pytest.mark.parametrize(("row_count", "missing_count"), [(200, 1), (200, 30), (10, 2)])
def test_a_flag_is_left_however_few_its_missing_cells(flag, row_count, missing_count):
    table = make_table(flag, row_count, missing_count)
    filled = Imputer().fit_transform(table)
    assert filled["flag"].equals(table["flag"])
    assert filled["y"].notna().all()


def test_a_flag_is_left_in_draws_in_either_case_and_under_a_condition():
    table = make_table("Y")
    table.loc[5::7, "flag"] = "y"
    assert multiply_impute(table, m=2)[1]["flag"].isna().sum() == 3
    table = make_table("Y").assign(arm=["drug", "drug", "placebo", "drug"] * 50)
    table.loc[table["arm"] == "placebo", "flag"] = None
    assert Imputer().fit_transform(table)["flag"].equals(table["flag"])


def test_a_flag_that_was_complete_at_fit_is_left_in_new_rows():
    imputer = Imputer().fit(make_table("Y", missing_count=0))
    assert imputer.quality_["action"].iloc[2] == "complete"
    assert imputer.transform(make_table("Y"))["flag"].isna().sum() == 3


@pytest.mark.parametrize(("flag", "name"), [("Y", "flag=Y"), (1.0, "flag"), (True, "flag")])
def test_an_encoded_flag_is_zero_where_it_is_missing(flag, name):
    assert Imputer(encode=True).fit_transform(make_table(flag))[name].tolist() == [0] * 3 + [1] * 197


def test_another_constant_number_is_filled():
    assert Imputer().fit_transform(make_table(2.0))["flag"].eq(2).all()


@pytest.mark.parametrize("labels", [["AA", "Aa", "aa"], ["AA"] * 9 + ["Aa"], ["A", "a"]], ids=len)
def test_codes_that_differ_in_case_are_no_flag(labels):
    table = make_table("unused").assign(flag=[None] * 3 + (labels * 100)[:197])
    assert Imputer().fit_transform(table)["flag"].notna().all()
