"""Bad files and failed writes: one message, and nothing lost."""

import gzip
import io
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from commands import run

from unmiss import InputError
from unmiss.files import ReadOptions, limits, read, stream, write_frame
from unmiss.files.formats.delimited import source as delimited
from unmiss.files.formats.registry import check_destination, default_destination

TABLE = pl.DataFrame({"a": [1.5, None, 3.5] * 50, "b": [1.0, 2.0, None] * 50})
SUFFIXES = [".csv.gz", ".parquet", ".arrow", ".xlsx", ".sav", ".dta", ".xpt", ".npy"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "named 'a'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 cells where the table has 3"),
        ('a,b\n"x\ny",2\n3,4,5\n6,7\n', "Line 4 has 3 cells"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "cut short"),
        ("a,b,c\n1,2,3\n4,5,6\n7", "cut short"),
        ('a,b\n1,2\n3,"four\n', "quote opens on line 3"),
        ("a,b\n1,2,3,4\n5,6,7,8\n", "Line 2 has 4 cells"),
        ('[{"a": 1}]', "JSON"),
        ("<!DOCTYPE html><html>", "web page"),
        ("a,b\n1,2\n".encode("utf-16-le"), "utf-16"),
    ],
)
def test_bad_text(content, message, opened):
    with pytest.raises(InputError, match=message):
        opened(content)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_cut_short_or_wrongly_named(suffix, opened, tmp_path):
    write_frame(TABLE, path := tmp_path / f"whole{suffix}")
    data = path.read_bytes()
    with pytest.raises(InputError, match="cut short"):
        opened(data[: len(data) // 2], f"half{suffix}")
    with pytest.raises(InputError, match=f"looks like .*{path.suffix}"):
        opened(data, "wrong.csv")
    with pytest.raises(InputError, match=r"wrongly named|not gzipped"):
        opened("a,b\n1,2\n", f"text{suffix}")


def test_missing_file_and_bad_options(tmp_path, opened):
    with pytest.raises(InputError, match="No such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="no Parquet files"):
        read(tmp_path)
    for option in ({"encoding": "klingon"}, {"decimal": ";"}, {"separator": "ab"}, {"sheet": "1"}):
        with pytest.raises(InputError, match=f"--{next(iter(option))}"):
            opened("a,b\n1,2\n", **option)


def test_limits(opened, monkeypatch):
    with pytest.raises(InputError, match="limit is 200,000"):
        opened("1," * 250_000 + "1\n")
    for cell in ("x" * (2 << 20), '"' + "line\n" * 500_000 + '"'):
        with pytest.raises(InputError, match="A cell holds"):
            opened(f"a,b\n1,y\n2,{cell}\n3,z\n")
    with pytest.raises(InputError, match="line is longer"):
        opened(gzip.compress(b"0" * (50 << 20), 1), "long.csv.gz")
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    monkeypatch.setattr(delimited, "BLOCK", 100)
    with pytest.raises(InputError, match="limit for reading at once"):
        opened(gzip.compress(b"1,2\n" * 1000), "big.csv.gz")


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.xls", "only read"), ("a.docx", "End it in"), ("a.parquet.gz", "End it in"), ("no/a.csv", "no folder")],
)
def test_bad_destination(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        check_destination(tmp_path / name)


def test_default_destination_is_new_and_writable(tmp_path):
    names = {"a.b.csv.gz": "a.b.filled.csv.gz", "a.xls": "a.filled.xlsx", "a.log": "a.filled.csv", "a": "a.filled.csv"}
    assert {name: default_destination(tmp_path / name).name for name in names} == names
    (tmp_path / "a.gaps.csv").touch()
    assert default_destination(tmp_path / "a.csv", "gaps") == tmp_path / "a.gaps-2.csv"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".arff", *SUFFIXES])
def test_full_disk(suffix, tmp_path, monkeypatch):
    (destination := tmp_path / f"out{suffix}").write_text("old")
    real_open = Path.open

    def open_full(path, mode="r", *more, **named):
        return real_open(Path("/dev/full") if mode == "wb" else path, mode, *more, **named)

    monkeypatch.setattr(Path, "open", open_full)
    with pytest.raises(InputError, match="No space left"):
        write_frame(pl.concat([TABLE] * 20), destination)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_interrupt_leaves_the_old_file(tmp_path):
    def interrupt(frame):
        raise KeyboardInterrupt

    write_frame(TABLE, path := tmp_path / "table.csv")
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        stream(path, ReadOptions()).write(interrupt, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_standard_input_and_output(monkeypatch, capsysbinary):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a;b\n1,5;x\n;y\n")))
    document = read("-")
    document.write(document.frame.fill_null(2.5), "-")
    assert capsysbinary.readouterr().out == b"a;b\n1,5;x\n2,5;y\n"


def test_csv_needs_only_polars(tmp_path):
    write_frame(TABLE, path := tmp_path / "table.csv")
    code = (
        "import sys; from unmiss.files import read; d = read(sys.argv[1]); d.write(d.frame.fill_null(1), sys.argv[1])"
    )
    result = subprocess.run(
        [sys.executable, "-c", code + "; print(*sys.modules)", path], capture_output=True, text=True
    )
    loaded = set(result.stdout.split())
    assert "polars" in loaded
    assert not loaded & {"pandas", "pyarrow", "openpyxl", "pyreadstat", "fastexcel", "scipy"}


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_damaged_bytes_give_a_message_and_no_panic(suffix, tmp_path, capfd):
    write_frame(TABLE.with_columns(c=pl.Series(["x", "y", None] * 50)), path := tmp_path / f"table{suffix}")
    whole, refused = path.read_bytes(), 0
    for place in range(len(whole) - 1, 0, -len(whole) // 300):
        path.write_bytes(whole[:place] + b"\x7f" + whole[place + 1 :])
        try:
            read(path)
        except InputError:
            refused += 1
    os.write(2, b"heard")
    assert refused > 10
    assert capfd.readouterr().err == "heard"


def test_an_old_workbook_that_claims_a_vast_sheet_is_refused(data_folder, tmp_path):
    whole = (data_folder / "incomplete" / "titanic3.xls").read_bytes()
    last_row = whole.index(b"\x00\x02\x0e\x00\0\0\0\0") + 8  # in the sheet's DIMENSIONS record
    (path := tmp_path / "table.xls").write_bytes(whole[:last_row] + b"\xff\xff\xff\x7f" + whole[last_row + 4 :])
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz"])
def test_oversized_file_is_refused_before_it_is_held(name, opened, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 320_000)
    monkeypatch.setattr(delimited, "BLOCK", 4000)
    held, split = [], delimited.Delimited._split
    monkeypatch.setattr(delimited.Delimited, "_split", lambda *given: held.append(1) or split(*given))
    data = b"1,2\n" * 50_000
    with pytest.raises(InputError, match="limit for reading at once"):
        opened(gzip.compress(data) * 2 if name.endswith("gz") else data * 2, name)
    assert len(held) <= 2


@pytest.mark.parametrize("name", ["table.db", "table.csv", "table.csv.gz", "table.parquet"])
def test_a_database_is_named_as_such(name, opened):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (a)")
        data = database.serialize()
    with pytest.raises(InputError, match="SQLite database" if name.endswith(".gz") else "with --table") as error:
        opened(gzip.compress(data) if name.endswith(".gz") else data, name)
    assert "--encoding" not in str(error.value)


def test_an_unknown_binary_file_is_not_read_as_text(opened):
    with pytest.raises(InputError, match="binary file"):
        opened(bytes(range(256)) * 4, "table.bin")


def test_a_sheet_that_cannot_hold_the_table_is_refused_before_the_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("unmiss.jobs.fitting.fit_model", None)
    monkeypatch.setattr(limits, "SHEET_COLUMNS", 1)
    write_frame(TABLE, path := tmp_path / "table.csv")
    assert "A sheet holds" in run("fill", path, "-o", tmp_path / "out.xlsx", status=2)


@pytest.mark.parametrize("name", ["FEA1", "RDX3"])
def test_a_header_that_starts_like_a_signature_is_text(name, opened):
    assert opened(f"{name}\n1\n2\n").frame.to_dict(as_series=False) == {name: [1, 2]}
