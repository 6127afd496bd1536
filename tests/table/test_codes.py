"""Numbers and dates that stand for a gap are named and never learned from, and real values are left alone."""

import datetime as dt
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import n_filled, run

import unmiss
from unmiss.structure.detect import detect_structures

ROWS = 240
RNG = np.random.default_rng(0)
SCALE, AGES = RNG.integers(1, 6, ROWS), RNG.integers(18, 85, ROWS)
WEIGHTS, INCOMES = RNG.normal(75, 9, ROWS).round(1), (RNG.lognormal(10, 1, ROWS) * (RNG.random(ROWS) < 0.9)).round()
DEGREES = RNG.normal(5, 12, ROWS).round(1)


def coded(real, codes, each):
    """The first rows are gaps, and the next hold the codes."""
    values = np.array(real, float)
    values[:10], values[10 : 10 + each * len(codes)] = np.nan, np.repeat(codes, each)
    return pd.DataFrame({"other": np.linspace(0, 1, ROWS) ** 2 % 0.01, "answer": values})


@pytest.mark.parametrize(
    ("real", "codes", "each"),
    [
        (SCALE, [97, 98, 99], 5),
        (SCALE, [-9, -8, -7], 20),
        (SCALE, [-2, -1], 15),
        (SCALE, [8, 9], 10),
        (SCALE % 2 + 1, [7, 9], 6),
        (SCALE, [-9, 77, 99, 9999], 4),
        (AGES, [999], 1),
        (AGES, [888, 999], 8),
        (AGES, [-1], 4),
        (AGES, [999.9], 9),
        (WEIGHTS, [-9999], 2),
        (WEIGHTS, [-999.25], 5),
        (WEIGHTS, [9.96921e36], 3),
        (INCOMES, [-3, -2, -1], 6),
        (INCOMES, [9999998, 9999999], 3),
        (DEGREES, [-99.9], 6),
        (DEGREES, [-200], 6),
    ],
)
def test_codes_are_named_kept_and_leave_no_mark(real, codes, each):
    table = coded(real, codes, each)
    clean = table.mask(table.isin(codes))
    assert sorted((code.value, code.count) for code in detect_structures(table).base_table.suspected_codes) == [
        (code, each) for code in codes
    ]
    with pytest.warns(UserWarning, match="code for a missing value"):
        filled = unmiss.Imputer().fit_transform(table)["answer"]
    assert filled[10:].equals(table["answer"][10:])
    assert filled[:10].equals(unmiss.Imputer().fit_transform(clean)["answer"][:10])


@pytest.mark.parametrize(
    "values",
    [
        np.append(RNG.integers(0, 12, ROWS), [-2] * 5),
        np.append(RNG.uniform(0, 9, ROWS).round(1), [-2] * 5),
        RNG.integers(-3, 4, ROWS),
        RNG.choice([-2, 0, 2], ROWS),
        RNG.choice([-1, 1], ROWS),
        RNG.choice([-2, -1, 1, 2], ROWS),
        RNG.integers(1, 10, ROWS),
        RNG.integers(0, 100, ROWS),
        RNG.choice([3, 4, 5, 6, 8], ROWS),
        RNG.choice([49, 99, 199, 299, 399, 999], ROWS),
        RNG.choice([-43, -40, -31, -25, -22, 0, 9, 14, 30], ROWS),
        (RNG.lognormal(2, 1, ROWS) - 4).round(),
        pd.to_datetime(RNG.choice(["1900", "1990", "1995", "2000", "2005", "2010"], ROWS)),
    ],
)
def test_real_values_are_no_codes(values):
    assert detect_structures(pd.DataFrame({"x": values})).base_table.suspected_codes == []


def test_chance_rarely_makes_a_code():
    rng = np.random.default_rng(1)
    columns = [rng.normal(rng.uniform(-20, 90), rng.uniform(1, 30), 200) for _ in range(300)]
    columns += [rng.lognormal(rng.uniform(0, 5), rng.uniform(0.3, 2), 200) for _ in range(300)]
    assert (
        len({code.column for code in detect_structures(np.transpose(columns).round()).base_table.suspected_codes}) <= 2
    )


@pytest.mark.parametrize("form", [np.float32, "Int64", str, "category"])
def test_every_storage(form):
    table = coded(SCALE if form == "category" else AGES, [-999.9 if form is np.float32 else 999], 120)
    table["answer"] = table["answer"].astype(form).where(table["answer"].notna())
    with pytest.warns(UserWarning, match="999"):
        filled = unmiss.Imputer().fit_transform(table)["answer"]
    assert filled[:10].astype(float).between(1, 85).all()


@pytest.mark.parametrize("code", ["9999-12-31", "1900-01-01", "0001-01-01", "2099-12-31"])
@pytest.mark.parametrize("typed", [True, False])
def test_dates(code, typed):
    days = [None] * 9 + [code] * 12 + [str(dt.date(2020, 1, 5) + dt.timedelta(int(age) * 9)) for age in AGES]
    table = pl.DataFrame({"end": pl.Series(days).str.to_date() if typed else days})
    with pytest.warns(UserWarning, match=code):
        filled = unmiss.Imputer().fit_transform(table)["end"].cast(pl.String).to_list()
    assert filled[9:] == days[9:]
    assert {day[:4] for day in filled[:9]} == {"2021"}


def test_a_kept_value_is_learned_from():
    with warnings.catch_warnings(action="error"):
        imputer = unmiss.Imputer(keep={"answer": 999})
        assert imputer.fit_transform(coded(AGES, [999], 40))["answer"][0] > 100


def test_a_code_in_a_new_row_counts_as_unknown():
    imputer = unmiss.Imputer().fit(pd.DataFrame({"age": AGES, "born": 2020 - AGES, "months": AGES * 12 + SCALE}))
    rows = pd.DataFrame({"age": [-9, 999, np.nan], "born": np.nan, "months": 600})
    with pytest.warns(UserWarning, match="-9, 999"):
        assert imputer.transform(rows)["born"].nunique() == 1


def test_draws_and_screening_do_not_learn_from_codes():
    table, sick = coded(WEIGHTS, [-999], 40), np.arange(ROWS) < 60
    with pytest.warns(UserWarning, match="-999"):
        assert unmiss.multiply_impute(table, 2)[0]["answer"][:10].min() > 40
    with pytest.warns(UserWarning, match="-999"):
        ranking = unmiss.GroupScreener().fit(table, sick).ranking_
    assert ranking.equals(unmiss.GroupScreener().fit(table.replace(-999, np.nan), sick).ranking_)


def test_the_whole_of_a_streamed_table_is_checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unmiss.files.streaming.LARGE_BYTES", 1_000)
    monkeypatch.setattr("unmiss.files.formats.delimited.source.BLOCK", 20_000)
    monkeypatch.setattr("unmiss.table.sampling.SAMPLE_ROWS", 200)
    weights = np.random.default_rng(0).normal(75, 9, 20_000).round(1)
    weights[::50], weights[[7, 9_001, 19_001]] = np.nan, -7
    table = pd.DataFrame({"weight": weights, "row": np.arange(20_000) % 7})
    table.to_csv("in.csv", index=False)
    (tmp_path / "in").mkdir()
    for part in range(2):
        table[part::2].to_parquet(f"in/{part}.parquet", index=False)
    for arguments in ("in.csv", "-o", "out.csv"), ("in", "-o", "out"):
        assert "-7 appears 3 times" in run("fill", *arguments, status=2)
    assert run("describe", "in.csv")["codes"][0]["count"] == 3
    with pytest.warns(UserWarning, match="-7 appears 3 times"):
        unmiss.Imputer().fit(dd.from_pandas(table, npartitions=9))


def test_one_note_covers_all_columns(tmp_path):
    table = pd.DataFrame({name: coded(np.roll(AGES, at), [999], 5)["answer"] for at, name in enumerate("abc")})
    table.assign(other=WEIGHTS).to_csv(tmp_path / "in.csv", index=False)
    summary = run("fill", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    (note,) = summary["notes"]
    assert "999 appears 15 times in 'a', 'b', 'c'" in note
    assert n_filled(run("fill", tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--na", 999))["a"] == 15


@pytest.mark.parametrize("marker", [":", "..", "***", "#N/A", ": c", "?", " - "])
@pytest.mark.parametrize("flag", ["", " b", " (p)", "*"])
def test_frames_and_files_share_markers_and_flags(marker, flag, tmp_path):
    cells = [marker if row % 9 == 0 else f"{value}{flag * (row % 4 == 0)}" for row, value in enumerate(WEIGHTS)]
    table = pd.DataFrame({"pounds": (WEIGHTS * 2.2 + SCALE / 9).round(1), "weight": cells})
    table.to_csv(tmp_path / "in.csv", index=False)
    summary = run("fill", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert n_filled(summary) == {"weight": 27}
    assert not any("Text among" in note for note in summary["notes"])
    for filled in unmiss.Imputer().fit_transform(table), pd.read_csv(tmp_path / "out.csv", dtype=str):
        assert np.abs(filled["weight"][::9].astype(float) - WEIGHTS[::9]).mean() < 1
        assert filled["weight"][table["weight"] != marker].tolist() == [cell for cell in cells if cell != marker]


def test_repeated_text_among_numbers_is_named(tmp_path):
    table = pd.DataFrame({"age": AGES, "a": np.where(SCALE < 3, "n.r.", WEIGHTS), "b": np.where(SCALE > 4, "x", AGES)})
    table.to_csv(tmp_path / "in.csv", index=False)
    (note,) = run("fill", tmp_path / "in.csv", "-o", tmp_path / "out.csv")["notes"]
    assert all(words in note for words in ("'a', 'b'", "'n.r.'", "'x'", "--na"))
    with pytest.warns(UserWarning, match=r"missing_values=\['n.r.', 'x'\]"):
        unmiss.Imputer().fit(table)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (list(pd.date_range("2020-12-01", periods=60).date), np.arange(60) + 18_597),
        ([str(value) for value in range(970, 1_030)], np.arange(970, 1_030)),
    ],
    ids=["new year", "nines"],
)
def test_model_input_keeps_ordinary_values_that_have_the_form_of_a_code(values, expected):
    table = pd.DataFrame({"value": pd.Series(values, dtype=object), "x": np.random.default_rng(0).normal(size=60)})
    table = pd.concat([table, table], ignore_index=True)
    assert unmiss.Imputer(encode=True).fit_transform(table)["value"][:60].tolist() == expected.tolist()
