"""SAS transport files keep every byte but the filled cells."""

import datetime as dt
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from commands import run

from unmiss import InputError
from unmiss.files import ReadOptions, read, write_frame
from unmiss.files.formats.registry import default_destination

COLUMNS = {"AGE": [61.0, None, 70.0], "ARM": ["Placebo", "", "Drug"], "TRTSDT": [21_915.0, None, 21_917.0]}


def write_xport(path, columns=COLUMNS, version=5):
    settings = {"table_name": "ADSL", "column_labels": {"AGE": "Age"}, "variable_format": {"TRTSDT": "YYMMDD10."}}
    pyreadstat.write_xport(pl.DataFrame(columns), path, file_format_version=version, **settings)
    return path


@pytest.mark.parametrize("version", [5, 8])
def test_only_the_filled_cells_change(version, tmp_path):
    document = read(path := write_xport(tmp_path / "in.xpt", version=version))
    assert document.frame.rows()[:2] == [(61, "Placebo", dt.date(2020, 1, 1)), (None, None, None)]
    document.write(document.frame.fill_null(strategy="forward"), output := tmp_path / "out.xpt")
    assert pyreadstat.read_xport(output)[0].iloc[1].tolist() == [61, "Placebo", dt.date(2020, 1, 1)]
    changed = np.flatnonzero(np.frombuffer(path.read_bytes(), "u1") != np.frombuffer(output.read_bytes(), "u1"))
    assert np.ptp(changed) < 8 + 7 + 8


def test_fills_round_trip_through_ibm_floats(tmp_path):
    rng = np.random.default_rng(0)
    values = [0.0, 1.0, -1.0, 16.0, 1 / 16, 0.1, *(rng.normal(size=100) * 10.0 ** rng.integers(-60, 60, 100))]
    pyreadstat.write_xport(pd.DataFrame({"X": np.nan, "ROW": range(len(values))}), path := tmp_path / "in.xpt")
    document = read(path)
    document.write(document.frame.with_columns(X=pl.Series(values)), path)
    assert pyreadstat.read_xport(path)[0]["X"].tolist() == values


def test_a_special_missing_value_is_a_gap_and_stays_if_unfilled(tmp_path):
    data = write_xport(path := tmp_path / "in.xpt").read_bytes()
    path.write_bytes(data.replace(b"." + bytes(7), b"R" + bytes(7)))
    document = read(path)
    assert document.frame["AGE"].to_list() == [61, None, 70]
    document.write(document.frame.with_columns(pl.col("AGE").fill_null(65)), path)
    assert path.read_bytes().count(b"R" + bytes(7)) == 1


def test_a_longer_label_and_draws_keep_the_dictionary(tmp_path):
    document = read(write_xport(tmp_path / "in.xpt"))
    filled = document.frame.with_columns(pl.col("ARM").fill_null("A longer arm"))
    document.write(filled, tmp_path / "wider.xpt")
    document.write_stacked([filled], tmp_path / "draws.xpt")
    for name, row_count in ("wider.xpt", 3), ("draws.xpt", 6):
        table, meta = pyreadstat.read_xport(tmp_path / name)
        assert (len(table), table["ARM"].iloc[-2], table["TRTSDT"][0]) == (
            row_count,
            "A longer arm",
            dt.date(2020, 1, 1),
        )
        assert (meta.table_name, meta.column_names_to_labels["AGE"]) == ("ADSL", "Age")


@pytest.mark.parametrize(("name", "library_header"), [("WEIGHT", b"LIBRARY"), ("body_weight_kg", b"LIBV8")])
def test_a_new_file_has_version_5_if_that_holds_it(name, library_header, tmp_path):
    times = {"SEEN": [dt.datetime(2020, 1, 1, 9, 30), None], "CLOCK": [dt.time(9, 30), None], "ARM": ["a", "b"]}
    write_frame(table := pl.DataFrame({name: [1.5, None], **times}), path := tmp_path / "new.xpt")
    assert library_header in path.read_bytes()[:80]
    assert read(path).frame.equals(table)


def test_errors(tmp_path):
    data = write_xport(path := tmp_path / "in.xpt").read_bytes()
    path.write_bytes(data + data[240:])
    with pytest.raises(InputError, match="several data sets"):
        read(path)
    path.write_bytes(data.replace(b"Placebo", "Plac\xe9bo".encode("latin-1")))
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert read(path, ReadOptions(encoding="cp1252")).frame["ARM"][0] == "Plac\xe9bo"
    with pytest.raises(InputError, match="numbers below"):
        write_frame(pl.DataFrame({"X": [1e300]}), path)
    assert "Use .xpt" in run("fill", path, "-o", tmp_path / "out.sas7bdat", status=2)
    assert default_destination(tmp_path / "a.sas7bdat").name == "a.filled.xpt"


def test_a_data_set_is_read_and_written_as_a_transport_file(tmp_path):
    # The file holds COLUMNS without their formats, and was written by the readstat command.
    content = gzip.decompress(Path(__file__).with_name("generated.sas7bdat.gz").read_bytes())
    (path := tmp_path / "in.sas7bdat").write_bytes(content)
    document = read(path)
    assert document.frame.rows() == [(61, "Placebo", 21_915), (None, None, None), (70, "Drug", 21_917)]
    document.write(document.frame.fill_null(strategy="forward"), tmp_path / "out.xpt")
    table, meta = pyreadstat.read_xport(tmp_path / "out.xpt")
    assert (table.iloc[1].tolist(), meta.column_labels[0]) == ([61, "Placebo", 21_915], "Age")
