"""Totals are known by their arithmetic, and ordinary rows are not taken for them."""

import numpy as np
import polars as pl
import pytest

from unmiss.files import read, write_frame
from unmiss.files.layout.totals import Ledger


def text_of(rows, separator=","):
    return "".join(separator.join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)


def report(layout, rng):
    """A table's rows, and which of them are data."""
    rows, is_data = [], []

    def add(labels, values, data=False):
        sums = values.reshape(-1, 2).sum(axis=0)
        rows.append([*labels, f"{sums[0]:.2f}", int(sums[1])])
        is_data.append(data)

    sizes = [5, 3, 1, 7, 4, 6] if "uneven" in layout else [6] * 6
    groups = [np.column_stack([rng.uniform(5, 900, size), rng.integers(0, 30, size)]) for size in sizes]
    if "top" in layout:
        add(["Yhteensä", None], np.vstack(groups))
    for number, group in enumerate(groups):
        if "above" in layout:
            add([f"area {number}", None], group)
        for values in group:
            add([f"area {number}", rng.choice(["x", "y", "z"])], values, data=True)
        if "below" in layout:
            add([f"area {number}", "小計"], group)
        if "nested" in layout and number % 2:
            add(["地域", None], np.vstack(groups[number - 1 : number + 1]))
    if "end" in layout:
        add(["Итого", None], np.vstack(groups))
    return rows, is_data


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    "layout",
    [
        "end",
        "top",
        "below",
        "above",
        "below end",
        "below top",
        "above end",
        "above top",
        "nested below end",
        "uneven below end",
    ],
)
@pytest.mark.parametrize("gaps", [False, True], ids=["complete", "blanked"])
def test_totals_anywhere(layout, gaps, suffix, tmp_path):
    rows, is_data = report(layout, np.random.default_rng(1))
    data = [row for row, own in zip(rows, is_data, strict=True) if own]
    for number, row in enumerate(data[1::5] if gaps else ()):
        row[2 + number % 2] = None
    write_frame(pl.DataFrame(rows, ["area", "shop", "sales", "units"], orient="row"), path := tmp_path / f"a{suffix}")
    document = read(path)
    assert document.frame["units"].to_list() == [row[3] for row in data]
    assert len(document.notes) == 1
    document.write(document.frame.fill_null("x"), path)
    assert read(path).notes == document.notes


@pytest.mark.parametrize("group", [".", "\u202f"])
def test_total_among_numbers_with_averages_and_local_spelling(group, opened, written):
    rows = [["Jahr", "Umsatz", "Alter", "Lager"]]
    rows += [[2001 + n, f"1{group}{110 + 37 * n},50 €", 30 + n * n % 7, n % 4] for n in range(8)]
    text = text_of([*rows, [None] * 4, ["Ergebnis", f"9{group}920,00 €", "31,8", None]], ";")
    document = opened(text)
    assert document.frame["Jahr"].to_list() == list(range(2001, 2009))
    assert written(document) == text


def test_subtotal_keeps_its_quoted_cells_with_another_separator(opened, written):
    rows = [["a", '"1,200.5"'], ["b", '"2,301.25"'], ["c", None], ["Subtotal", '"3,501.75"'], ["d", '"1,000.1"']]
    document = opened(text_of([["k", "v"], *rows]))
    assert document.n_rows == 4
    assert written(document, name="out.tsv").splitlines()[4] == "Subtotal\t3,501.75"


def test_name_alone_is_no_total(opened):
    rng = np.random.default_rng(0)
    rows = [[rng.choice(["Total", "Partial"]), *rng.integers(0, 4, 2)] for _ in range(60)]
    assert opened(text_of([["surgery", "a", "b"], *rows, ["Total", 1, 2]])).n_rows == 61
    assert opened("firm,staff\nShell,86\nEni,31\nBP,70\nTotal,101\n").n_rows == 4
    assert opened("firm,staff\nShell,1\nEni,2\nBP,3\nTotal,6\n").n_rows == 3


def n_totals(values):
    columns = [pl.Series(column).fill_nan(None).cast(pl.String) for column in np.asarray(values, float).T]
    return len(Ledger(columns, ".").search_head()[0])


def test_small_numbers_do_not_add_up_by_chance():
    rng, mistaken = np.random.default_rng(0), 0
    for _ in range(300):
        shape = rng.choice([4, 8, 30, 100]), rng.choice([1, 2, 4, 12])
        values = rng.poisson(rng.choice([0.1, 0.5, 2, 9]) * rng.gamma(2, 0.5, (shape[0], 1)), shape).astype(float)
        values[rng.random(shape) < rng.choice([0, 0.1])] = np.nan
        mistaken += n_totals(values) > 0
    assert mistaken == 0


@pytest.mark.parametrize("series", [2.0 ** np.arange(40), np.arange(40) * np.pi, np.sin(np.arange(60) * np.pi / 6)])
def test_regular_series_are_data(series):
    assert n_totals(np.column_stack([series, 3 * series])) == 0


def test_public_tables_lose_no_row(data_folder):
    for path in [*data_folder.glob("assorted/*.csv.gz"), *data_folder.glob("uci/*.csv")]:
        assert not any("total" in note for note in read(path).notes if note.startswith("Row")), path.name
