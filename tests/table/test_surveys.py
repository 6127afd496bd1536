"""Surveys as forms export them: skipped questions, tick boxes, personal details, codes and stray cells."""

from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from commands import run
from sklearn.impute import SimpleImputer

import unmiss
from unmiss import Imputer, InputError

ROWS = 300
ROW = np.arange(ROWS)
AGE = np.random.default_rng(0).integers(18, 80, ROWS)


def quality(table, column):
    return Imputer().fit(table).quality_.set_index("column").loc[column]


def test_a_question_skipped_by_several_groups_stays_empty_though_others_did_not_answer(tmp_path):
    job = pd.Series(np.array(["full", "full", "full", "part", "retired", "student"])[ROW % 6])
    asked = job.isin(["full", "part"])
    hours = job.map({"full": 40.0, "part": 20.0}).mask(ROW % 7 == 0)
    table = pd.DataFrame({"age": AGE, "job": job.mask(ROW % 11 == 0), "hours": hours})
    Imputer().fit(table).save(tmp_path / "model")
    imputer = unmiss.load(tmp_path / "model")
    filled = imputer.transform(table)
    assert filled["hours"].notna().equals(filled["job"].isin(["full", "part"]))
    assert filled["hours"].notna()[table["job"].notna()].equals(asked[table["job"].notna()])
    assert "does not apply where job is retired or student" in imputer.quality_["action"].iloc[2]


def test_a_value_missing_for_some_people_in_all_their_rows_is_filled():
    table = pd.DataFrame({"town": [f"t{i % 25}" for i in ROW], "age": AGE, "size": np.where(ROW % 25 < 5, np.nan, AGE)})
    assert Imputer().fit_transform(table)["size"].notna().all()


@pytest.mark.parametrize("tick", ["Email", 1.0, True])
def test_an_unticked_box_is_not_ticked(tick):
    table = pd.DataFrame({"age": AGE, "box": [tick if i % 4 else None for i in ROW]})
    assert Imputer().fit_transform(table)["box"].isna().sum() == ROWS // 4
    assert Imputer(only="box").fit_transform(table)["box"].eq(tick).all()
    assert "not ticked" in " ".join(unmiss.describe(table).reading)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("Phone number (mobile)", 2_000_000_000 + ROW**3, "identifier"),
        ("SSN", 100_000_000 + ROW**3, "identifier"),
        ("patient", 1000 + ROW**2, "identifier"),
        ("First name", [f"N{chr(97 + i % 26)}" for i in ROW], "identifier"),
        ("ssn", [f"900-11-{1000 + i % 4}" for i in ROW], "identifier"),
        ("contact", pd.Categorical([f"user{i % 6}@example.org" for i in ROW]), "identifier"),
        ("Home address", [f"{1 + i % 5} Mill Lane" for i in ROW], "identifier"),
        ("last_name", [f"N{chr(97 + i % 8)}" for i in ROW], "identifier"),
        ("order_number", 1000 + ROW**2, "identifier"),
        ("house_price_index", 1000 + ROW**2, "whole"),
        ("platelet_number", 90_000 + 3 * ROW**2, "whole"),
        ("address", ["urban", "rural"] * (ROWS // 2), "category"),
        ("email", ["yes", "no"] * (ROWS // 2), "category"),
        ("Zip", 10_000 + 37 * (ROW % 90), "category"),
        ("region_code", 10 * (ROW % 4), "category"),
        ("icd9", 250.01 + ROW % 4, "category"),
        ("lines_of_code", AGE, "whole"),
        ("phone_calls", AGE, "whole"),
        ("phone_type", ["mobile", "fixed"] * (ROWS // 2), "category"),
        ("diagnosis", ["V45", *map(str, 200 + AGE[1:])], "category"),
        ("children", ["5+", *map(str, AGE[1:] % 5)], "category"),
    ],
)
def test_kinds(name, values, kind):
    assert quality(pd.DataFrame({name: values}), name)["kind"] == kind


def test_a_date_written_as_a_number_is_filled_with_a_date():
    days = pd.Series(pd.date_range("2023-09-01", periods=ROWS).strftime("%Y%m%d").astype(int)).mask(ROW % 9 == 0)
    filled = Imputer().fit_transform(days.to_frame("day"))["day"]
    assert pd.to_datetime(filled.astype(int).astype(str), format="%Y%m%d", errors="coerce").notna().all()


def with_strays():
    said = pd.Series(AGE, dtype=object).mask(ROW % 10 == 5)
    said[[1, 2]] = "about 12", "n/k"
    return pd.DataFrame({"born": 2024 - AGE, "age": said})


def test_stray_text_is_kept_and_the_rest_are_numbers():
    table = with_strays()
    imputer = Imputer().fit(table)
    filled = imputer.transform(table)["age"]
    assert filled[:3].tolist() == [AGE[0], "about 12", "n/k"]
    assert np.abs(filled[5::10] - AGE[5::10]).max() <= 1
    assert imputer.transform(table.iloc[[1, 5]])["age"].tolist() == ["about 12", filled[5]]
    assert np.abs(Imputer(encode=True).fit_transform(table)["age"] - AGE).max() <= 1


def test_a_fill_beside_stray_text_is_a_number_in_a_workbook(tmp_path):
    with_strays().to_excel(tmp_path / "in.xlsx", index=False)
    run("fill", tmp_path / "in.xlsx", "-o", tmp_path / "out.xlsx", "--report", tmp_path / "report.html")
    ages = [cell.value for cell in openpyxl.load_workbook(tmp_path / "out.xlsx").active["B"][1:]]
    assert ages[1] == "about 12"
    assert abs(ages[5] - AGE[5]) <= 1


@pytest.mark.parametrize(("answers", "code"), [(5, 99), (2, -9), (3, 999)])
def test_a_code_on_a_short_scale_stops_the_command(answers, code, tmp_path):
    pd.DataFrame({"age": AGE, "q": np.where(ROW % 13, 1 + ROW % answers, code)}).to_csv(tmp_path / "in.csv")
    assert f"--na {code}" in run("fill", tmp_path / "in.csv", "-o", tmp_path / "out.csv", status=2)


@pytest.mark.parametrize("dtype", [object, str, pd.ArrowDtype(pa.decimal128(6, 2))])
def test_money_is_filled_in_cents(dtype):
    paid = pd.Series([Decimal(int(age) * 101) / 100 for age in AGE]).astype(dtype).mask(ROW % 7 == 0)
    filled = Imputer().fit_transform(paid.to_frame("paid"))["paid"]
    assert filled.dtype == paid.dtype
    assert Decimal(filled[0]) == round(paid.dropna().map(Decimal).sum() / paid.count(), 2)


def test_a_lone_gap_in_an_arrow_timestamp_keeps_its_zone():
    sent = pd.Series(pd.date_range("2024-01-01", periods=ROWS, freq="h", tz="Asia/Tokyo")).mask(ROW == 3)
    table = pd.DataFrame({"age": AGE, "sent": sent.astype(pd.ArrowDtype(pa.timestamp("ns", "Asia/Tokyo")))})
    imputer = Imputer().fit(table)
    for row in (table.iloc[[3]], table.iloc[[3]].assign(sent=None)):
        assert imputer.transform(row)["sent"].item() == imputer.transform(table)["sent"][3]


def test_a_sparse_column_can_be_given_gaps():
    table = pd.DataFrame({"age": pd.arrays.SparseArray(AGE / 2), "born": 2024 - AGE})
    assert unmiss.ampute(table, rate=0.2, only="age")["age"].isna().to_numpy().sum() == ROWS // 5


@pytest.mark.parametrize(
    ("given", "remedy"),
    [("a.csv", "files.read"), ({"a": [1]}, "DataFrame")],
)
def test_what_is_not_a_table_is_told_how_to_become_one(given, remedy):
    with pytest.raises(InputError, match=remedy):
        Imputer().fit(given)


@pytest.mark.parametrize(
    "texts", [[f"${1000 + 7 * i:,}" for i in ROW], pd.date_range("2024-01-01", periods=ROWS).strftime("%m/%d/%Y")]
)
def test_amounts_and_dates_held_as_text_are_not_called_identifiers(texts):
    assert quality(pd.DataFrame({"a": texts}), "a")["action"] == "left: numbers or dates held as text"


@pytest.mark.filterwarnings("error")
def test_stray_text_is_neither_scored_nor_drawn_over():
    table = with_strays()
    result = unmiss.compare(table, ["knn", SimpleImputer()], mechanisms="mcar", rates=0.45, repeats=4)
    assert not result.failures
    assert np.isfinite(result.runs["error"]).all()
    assert unmiss.multiply_impute(table, 2)[0]["age"][1] == "about 12"
