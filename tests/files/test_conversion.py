"""Another format gets the values that were written."""

import datetime as dt

import numpy as np
import openpyxl
import polars as pl
import pytest
from commands import run

import unmiss
from unmiss import files


def converted(tmp_path, cells, *options):
    (tmp_path / "in.csv").write_text("n,x\n" + "".join(f"{row % 3}.5,{cell}\n" for row, cell in enumerate(cells * 4)))
    run("fill", tmp_path / "in.csv", "-o", tmp_path / "out.parquet", *options)
    return pl.read_parquet(tmp_path / "out.parquet")["x"].to_list()[: len(cells)]


@pytest.mark.parametrize("option", ["--categorical", "--exclude"])
@pytest.mark.parametrize(
    "cells",
    [
        ["250.00", "250.0", "401.9"],
        ["250", "250.0"],
        ["1e3", "5"],
        ["$5", "$7"],
        ["+1", "2"],
        ["01/02/2020", "03/04/2020"],
    ],
)
def test_carried_columns_stay_as_written(cells, option, tmp_path):
    assert converted(tmp_path, cells, option, "x") == cells


@pytest.mark.parametrize("values", [[1, 20], [1.5, 2.0], [dt.date(2020, 1, 2), dt.date(2021, 3, 4)]])
def test_a_carried_column_keeps_a_type_that_loses_nothing(values, tmp_path):
    assert converted(tmp_path, values, "--exclude", "x") == values


@pytest.mark.parametrize(
    "cells", [["2E2", "1E7", "200"], ["2%", "0.03", "5%"], ["3/13/40", "3/14/55"], ["00501", "10001"]]
)
def test_what_is_ambiguous_stays_text(cells, tmp_path):
    assert converted(tmp_path, cells) == cells


def test_what_is_plain_is_converted(tmp_path):
    assert converted(tmp_path, ["2E2", "1.5"]) == [200, 1.5]
    assert converted(tmp_path, ["2%", "15", "0"]) == [2, 15, 0]
    assert converted(tmp_path, ["3/13/99", "3/14/05"]) == [dt.date(1999, 3, 13), dt.date(2005, 3, 14)]
    assert converted(tmp_path, ["*", "***", "**"]) == ["*", "***", "**"]


def test_two_digit_years_are_one_run_for_a_saved_model_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{2020 - year},{'' if year == 1968 else f'3/15/{year % 100:02}'}" for year in range(1935, 2005)]
    (tmp_path / "in.csv").write_text("\n".join(["age,born", *rows]))
    assert files.read("in.csv").frame["born"].drop_nulls().dt.year().is_sorted()
    run("fit", "in.csv", "-o", "model")
    (tmp_path / "new.csv").write_text("age,born\n,3/15/38\n52,\n")
    run("fill", "new.csv", "--model", "model", "-o", "out.csv")
    (age, _), (_, born) = pl.read_csv("out.csv").rows()
    assert abs(age - 82) <= 2
    assert born[-2:] in ("67", "68", "69")


@pytest.mark.parametrize("source", ["in.parquet", "in.csv"])
def test_text_never_becomes_a_formula(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "-5", "-"]
    table = pl.DataFrame({"=name": np.arange(60) % 6, "text": [*texts * 9, *[None] * 6]})
    table.write_parquet("in.parquet")
    table.write_csv("in.csv")
    run("fill", source, "-o", "out.csv", "--categorical", "=name,text", "--cells", "cells.csv", "--keep", "text=-")
    filled, safe = pl.read_csv("out.csv"), ["'" + text for text in texts[:4]] + texts[4:]
    expected = texts if source == "in.csv" else safe
    assert filled["text"].to_list() == expected * 10
    assert filled.columns[0] == ("=name" if source == "in.csv" else "'=name")
    assert pl.read_csv("cells.csv")["label"].to_list() == expected


@pytest.mark.parametrize(
    "cell", ["7" * 200_000, "7" * 200_000 + "x", "0." + "7" * 200_000, "1," * 50_000 + "1"], ids=len
)
def test_a_long_run_of_digits(cell, tmp_path):
    table = pl.DataFrame({"x": [1.5, None, 2.5] * 2, "long": [cell, "1", "2"] * 2})
    table.write_csv(tmp_path / "in.csv")
    run("fill", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv", infer_schema=False)["long"].equals(table["long"])


def test_zeros_that_a_sheet_shows_are_kept(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["area", "size"])
    for area, size in [(501, 2.5), (10001, 3.5), (None, 1.5), (2134, 7.5)]:
        book.active.append([area, size])
        book.active.cell(book.active.max_row, 1).number_format = "00000"
    book.save(tmp_path / "areas.xlsx")
    document = files.read(tmp_path / "areas.xlsx")
    assert document.frame["area"].to_list() == ["00501", "10001", None, "02134"]
    document.write(document.frame.fill_null("00501"), tmp_path / "filled.xlsx")
    assert openpyxl.load_workbook(tmp_path / "filled.xlsx").active["A4"].value == 501


@pytest.mark.parametrize("name", ["sums.csv", "sums.xlsx"])
def test_totals_can_be_taken_for_data(tmp_path, name):
    amounts = [121.37, 88.2, 430.15, 57.91, 212.04]
    frame = pl.DataFrame({"item": [*"abcde", "Total"], "amount": [*amounts, round(sum(amounts), 2)]})
    files.write_frame(frame, tmp_path / name)
    assert files.read(tmp_path / name).n_rows == 5
    assert files.read(tmp_path / name, files.ReadOptions(totals=False)).n_rows == 6


def test_a_document_is_written_no_more_readable_than_its_file(tmp_path):
    (tmp_path / "own.csv").write_text("a,b\n1,2\n3,\n")
    (tmp_path / "own.csv").chmod(0o600)
    document = files.read(tmp_path / "own.csv")
    document.write(document.frame, tmp_path / "copy.parquet")
    assert (tmp_path / "copy.parquet").stat().st_mode & 0o077 == 0


def test_large_rows_after_many_gaps_are_no_totals(tmp_path):
    rng = np.random.default_rng(0)
    values = np.concatenate(
        [np.full(120, np.nan), rng.uniform(1e9, 2e10, 120), np.linspace(2e12, 2.3e12, 20), rng.random(60)]
    )
    frame = pl.DataFrame({"country": [f"C{k // 20}" for k in range(320)], "value": values}, nan_to_null=True)
    files.write_frame(frame, tmp_path / "long.csv")
    assert files.read(tmp_path / "long.csv").n_rows == 320


@pytest.mark.parametrize("width", [1, 4, 16])
def test_noise_with_gaps_has_no_totals(tmp_path, width):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        values = (rng.normal(size=(2_000, 1)) + rng.normal(size=(2_000, width))).round(3 * (seed % 2))
        frame = pl.DataFrame(values).with_columns(side=pl.Series(rng.choice(["east", "west"], 2_000)))
        files.write_frame(unmiss.ampute(frame, 0.1, random_state=seed), tmp_path / "noise.csv")
        assert files.read(tmp_path / "noise.csv").n_rows == 2_000
