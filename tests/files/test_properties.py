"""Round trips of generated tables, and fuzzing of the parsers. UNMISS_FUZZ multiplies the number of cases."""

import csv
import io
import os
import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unmiss import InputError
from unmiss.files import ReadOptions, read, write_frame

SCALE = int(os.environ.get("UNMISS_FUZZ", "1"))
WORDS = st.text(" ,;\t|\"'\\\n%{}#=é字xyz", max_size=6).map(lambda text: f"w{text}q")
VALUES = [
    st.integers(-(10**17), 10**17),
    st.integers(-(10**6), 10**6).map(lambda number: number / 100),
    st.floats(-1e15, 1e15),
    st.dates().filter(lambda day: day.year > 1000),
    st.booleans(),
    WORDS,
]


@st.composite
def tables(draw):
    height = draw(st.integers(1, 6))
    columns = {"row": list(range(height))}
    for number, values in enumerate(draw(st.lists(st.sampled_from(VALUES), min_size=1, max_size=4))):
        rest = st.lists(st.none() | values, min_size=height - 1, max_size=height - 1)
        columns[f"c{number}"] = [draw(values), *draw(rest)]
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@settings(max_examples=60 * SCALE)
@given(tables(), st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), st.booleans())
def test_csv_round_trip(folder, table, separator, quoting, crlf):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\r\n" if crlf else "\n")
    writer.writerows([table.columns, *table.rows()])
    (path := folder / "table.csv").write_bytes(text.getvalue().encode())
    document = read(path, ReadOptions(decimal="."))
    document.write(document.frame, path)
    assert path.read_bytes().decode() == text.getvalue()

    def spaced(frame):
        return frame.with_columns(pl.col(pl.String).str.replace_all(r"\s+", " ")).rows()

    assert spaced(document.frame) == spaced(table)
    filled = document.frame.fill_null(strategy="forward")
    document.write(filled, path)
    assert spaced(read(path, ReadOptions(decimal=".")).frame) == spaced(filled)
    with path.open(newline="", encoding="utf-8") as file:
        new = list(csv.reader(file, delimiter=separator))
    old = csv.reader(io.StringIO(text.getvalue(), newline=""), delimiter=separator)
    for old_row, new_row in zip(old, new, strict=True):
        assert all(before in ("", after) and after for before, after in zip(old_row, new_row, strict=True))


@settings(max_examples=30 * SCALE)
@given(st.lists(st.floats(-1e4, 1e4), min_size=2, max_size=5), st.integers(1, 8), st.floats(0, 1))
def test_fill_stays_in_range_and_close(folder, values, decimals, share):
    cells = [f"{value:.{decimals}f}" for value in values]
    (path := folder / "table.csv").write_text("x,y\n" + "".join(f"{cell},a\n" for cell in [*cells, ""]))
    document = read(path)
    low, high = document.frame["x"].min(), document.frame["x"].max()
    fill = min(high, low + share * (high - low))
    document.write(document.frame.fill_null(fill), path)
    stored = read(path).frame["x"][-1]
    assert low <= stored <= high
    assert stored == pytest.approx(fill, abs=0.51 * 10**-decimals)


@settings(max_examples=30 * SCALE)
@given(st.lists(WORDS, min_size=1, max_size=4), st.sampled_from([".arff", ".jsonl", ".xlsx"]))
def test_any_text_can_be_a_fill(folder, words, suffix):
    path = folder / f"table{suffix}"
    for word in words[:2]:
        write_frame(pl.DataFrame({"n": [1, 2, 3], "word": [word, None, "other"]}), path)
        document = read(path)
        document.write(document.frame.fill_null(word), path)
        assert read(path).frame["word"].to_list() == [word, word, "other"]


SEEDS = {
    ".csv": 'Title\n\nid;"na;me";x;day\r\n1;"a ""b""";1.234,5;03/14/2021\n2;NA;;\n\n'
    "3;c;$7;3/4/2021 1:05 PM\nTotal;;9;\n",
    ".data": '1  "a b" ?\n2\tc 3.5\n007 d -1e3\n',
    ".tsv": "a\n1\n\n2,5\n",
    ".jsonl": '{"a": 1.5, "b": "x", "c": [1, {"d": null}]}\n{"a": null, "e": true}\n{"b": "2021-01-01"}\n',
    ".arff": "@relation r\n@attribute 'a b' real\n@attribute c {x,'y z'}\n@data\n1.5,x % note\n?,'y z'\n2,?\n",
}
SCRAPS = [*"\"',;\t \n\r\\{}[]:%#?.-+e019\0\x01\ufeffé²٣", "NA", '""', "\r\n", "inf", "1e999", "9" * 20, "\\ud800"]


@pytest.mark.parametrize("suffix", SEEDS)
def test_damaged_text_is_read_or_refused(suffix, tmp_path):
    rng, path, n_read = random.Random(0), tmp_path / f"table{suffix}", 0
    for _ in range(80 * SCALE):
        text = SEEDS[suffix]
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(["", *SCRAPS]) + text[at + rng.choice([0, 0, 1, 1, 3, 30]) :]
        path.write_bytes(text.encode())
        try:
            document = read(path)
        except InputError:
            continue
        except BaseException as error:
            raise AssertionError(f"reading {text!r}") from error
        n_read += 1
        try:
            document.write(document.frame, path)
            assert "".join(path.read_bytes().decode().split()) == "".join(text.split())
            document.write(document.frame.fill_null(strategy="forward"), path)
        except BaseException as error:
            raise AssertionError(f"writing {text!r}") from error
    assert n_read > 0
