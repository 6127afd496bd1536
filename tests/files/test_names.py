"""Column names that polars would take for patterns."""

import polars as pl
import pytest

from unmiss.files import read, stream, write_frame

SUFFIXES = [".csv", ".parquet", ".arrow", ".xlsx", ".jsonl", ".arff"]
TABLE = pl.DataFrame({"^a$": [1.5, None, 3.5], "*": [1, 2, None], "^.*$": ["Yes", None, "yes"], "a": [7, 8, 9]})
FILLED = pl.DataFrame({"^a$": [1.5, 2.5, 3.5], "*": [1, 2, 3], "^.*$": ["Yes", "No", "yes"], "a": [7, 8, 9]})


@pytest.mark.parametrize(("first", "second"), [*((s, s) for s in SUFFIXES), *((".csv", s) for s in SUFFIXES[1:])])
def test_names_are_only_names(first, second, tmp_path):
    write_frame(TABLE, source := tmp_path / f"in{first}")
    write_frame(FILLED, expected := tmp_path / f"expected{second}")
    read(source).write(FILLED, whole := tmp_path / f"whole{second}")
    stream(source).write(lambda _: FILLED, streamed := tmp_path / f"streamed{second}")
    for path in (whole, streamed):
        frame = read(path).frame
        assert frame.columns == TABLE.columns
        assert frame.rows() == read(expected).frame.rows()


@pytest.mark.parametrize("suffix", [".sav", ".dta", ".npy"])
def test_formats_that_rename_keep_the_values(suffix, tmp_path):
    write_frame(TABLE[["^a$", "*"]], path := tmp_path / f"table{suffix}")
    assert read(path).frame.rows() == TABLE[["^a$", "*"]].rows()
