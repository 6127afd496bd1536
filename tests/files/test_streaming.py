import gzip

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from unmiss import InputError
from unmiss.files import is_large, read, stream, streaming
from unmiss.files.formats.arrow import source as parquet
from unmiss.files.formats.delimited import source as delimited

ROWS = 1200


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 12_000)
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 2_000)


def late_surprises():
    """A sorted file in which only the last rows show what each column is."""
    lines = ["Title", "", "row;decimal;words;day;kind;note"]
    for row in range(ROWS - 1):
        cells = [row, row % 7, row % 5, f"0{1 + row % 9}/02/2021", "Common", f'"a;\n""{row % 3}"""']
        if row % 11 == 0:
            cells[1 + row % 5] = ""
        lines += [";".join(map(str, cells))] + [""] * (row == 700)
    return "\r\n".join([*lines, f"{ROWS - 1};1,25;many;02/13/2021;rare;NA", "Total;5;;;;", ""])


def fill(frame):
    return frame.with_columns(pl.col("decimal").fill_null(2.3456), pl.col("words", "kind", "note").fill_null("x;y"))


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet"])
def test_stream_agrees_with_a_whole_read(suffix, tmp_path, monkeypatch):
    (text := tmp_path / "text.csv").write_bytes(late_surprises().encode())
    with monkeypatch.context() as whole:
        whole.setattr(delimited, "BLOCK", 1 << 20)
        first = read(text)
        first.write(first.frame, source := tmp_path / f"table{suffix}")
        document = read(source)
    assert document.frame.dtypes[:4] == [pl.Int64, pl.Float64, pl.String, pl.Date]

    streamed = stream(source)
    batches = list(streamed.batches())
    assert len(batches) > 2
    assert_frame_equal(pl.concat(batches), document.frame)
    assert (streamed.n_rows, streamed.notes) == (ROWS, document.notes)
    for name in ("out.csv", "out.parquet"):
        counts = []
        document.write(fill(document.frame), expected := tmp_path / f"whole-{name}")
        streamed.write(fill, tmp_path / name, counts.append)
        assert sum(counts) == ROWS
        if name == "out.csv":
            assert (tmp_path / name).read_bytes() == expected.read_bytes()
        else:
            assert_frame_equal(pl.read_parquet(tmp_path / name), pl.read_parquet(expected))
    assert not list(tmp_path.glob(".*"))


def test_document_of_several_chunks_goes_back_as_it_was(opened, written):
    document = opened(late_surprises())
    assert written(document) == late_surprises()
    assert written(document, fill(document.frame)).count(";2,35;") == document.frame["decimal"].null_count()


def test_sample_is_uniform_and_holds_rare_levels_and_extremes(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(late_surprises().encode())
    streamed = stream(path)
    sample = streamed.sample(200, seed=1).rows
    assert 200 <= sample.height <= 215
    assert sample["row"].is_sorted()
    assert sample["row"].is_unique().all()
    assert (sample["row"].min(), sample["row"].max()) == (0, ROWS - 1)
    assert "rare" in sample["kind"]
    assert np.bincount(sample["row"] // 300).min() > 30
    assert_frame_equal(sample, streamed.sample(200, seed=1).rows)
    assert_frame_equal(streamed.sample(10 * ROWS).rows, read(path).frame)


def test_folder_of_parquet_files_is_read_in_order(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for number in (10, 2, 1):
        pl.DataFrame({"n": [number], "x": [None if number == 1 else 0.5]}).write_parquet(
            folder / f"part.{number}.parquet"
        )
    (folder / "_SUCCESS").touch()
    expected = pl.DataFrame({"n": [1, 2, 10], "x": [None, 0.5, 0.5]})
    assert_frame_equal(pl.concat(stream(folder).batches()), expected)
    assert_frame_equal(read(folder).frame, expected)


def test_late_ragged_row_names_its_line(tmp_path):
    (path := tmp_path / "table.csv").write_text("a,b\n" + "1,2\n" * 9000 + "3\n" + "1,2\n" * 9000)
    with pytest.raises(InputError, match="Line 9,002 has 1 cell"):
        stream(path)


def test_is_large_looks_at_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "LARGE_BYTES", 10_000)
    monkeypatch.setattr(streaming, "LARGE_CELLS", 10_000)
    (tmp_path / "small.csv").write_text("1,2\n" * 100)
    (tmp_path / "large.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 5000))
    pl.DataFrame({"a": [1] * 20_000}).write_parquet(tmp_path / "large.parquet")
    assert {path.name for path in tmp_path.iterdir() if is_large(path)} == {"large.csv.gz", "large.parquet"}
    assert not is_large("-")


def test_empty_rows_keep_their_place_across_chunks(tmp_path):
    text = "a,b\n" + ",\n" * 20_000 + "1,2\n" + ",\n" * 30_000 + "3,4\n" + ",\n" * 30_000
    (path := tmp_path / "table.csv").write_text(text)
    streamed = stream(path)
    assert pl.concat(streamed.batches())["a"].to_list() == [1, *[None] * 30_000, 3]
    streamed.write(lambda frame: frame, out := tmp_path / "out.csv")
    assert out.read_text() == text


@pytest.mark.parametrize("place", ["top", "end", "groups", "above groups"])
@pytest.mark.parametrize("size", [50, 3000])
def test_totals_are_found_across_chunks(place, size, tmp_path):
    groups = np.random.default_rng(0).integers(1, 9000, (6000 // size, size))
    lines = [f"Łącznie,{groups.sum()}"] * (place == "top")
    for group in groups:
        rows, total = [f"{'abc'[cell % 3]},{cell}" for cell in group], [f"Razem,{group.sum()}"]
        lines += total * (place == "above groups") + rows + [",", *total, ","] * (place == "groups")
    lines += [f"Łącznie,{groups.sum()}"] * (place in ("end", "groups"))
    (path := tmp_path / "table.csv").write_bytes(text := "\n".join(["kind,amount", *lines, ""]).encode())
    streamed = stream(path)
    assert pl.concat(streamed.batches())["amount"].to_list() == groups.ravel().tolist()
    assert streamed.notes == read(path).notes
    assert len(streamed.notes) == 1
    streamed.write(lambda frame: frame, out := tmp_path / "out.csv")
    assert out.read_bytes() == text
