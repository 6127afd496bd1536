"""Public files as they circulate, through the command."""

import functools
import re

import polars as pl
import pytest
from commands import n_filled, run
from polars.testing import assert_frame_equal

from unmiss.files import ReadOptions, read

NAMES = [
    "AirQualityUCI.csv",
    "AirQualityUCI.xlsx",
    "AmesHousing.tsv",
    "electric.sav",
    "horse-colic.data",
    "house-votes-84.data",
    "penguins_raw.csv",
    "soybean.arff",
    "titanic3.xls",
]


@pytest.fixture(scope="module")
def filled(data_folder, tmp_path_factory):
    """A file's path, its filled copy, the options that it took and the summary."""

    @functools.cache
    def filled(name):
        source = data_folder / "incomplete" / name
        output = tmp_path_factory.mktemp("filled") / re.sub(r"\.xls$", ".xlsx", name)
        options = []
        if name.startswith("AirQuality"):
            options = re.search(r"add (--na \S+)\. ", run("fill", source, "-o", output, status=2))[1].split()
        return source, output, options, run("fill", source, "-o", output, *options)

    return filled


def reading(options, **others):
    return ReadOptions(na=tuple((None, marker) for marker in options[1:]), **others)


def frame_of(path, options=()):
    return read(path, reading(options)).frame


@pytest.mark.parametrize("name", NAMES)
def test_only_gaps_change_and_the_summary_counts_them(name, filled):
    source, output, options, summary = filled(name)
    original = read(source, reading(options))
    # Once the numbers are complete, nothing in the output shows that an NA left among labels is a gap.
    before, after = (
        original.frame,
        read(output, reading(options, column_formats=tuple(original.column_formats()))).frame,
    )
    gained = {column: after[column].count() - before[column].count() for column in before.columns}
    assert n_filled(summary) == {column: count for column, count in gained.items() if count} != {}
    kept = after.select(pl.when(values.is_not_null()).then(pl.nth(j)) for j, values in enumerate(before))
    assert_frame_equal(kept, before, check_exact=True)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("Ames")])  # Its fit is slow.
def test_filling_our_own_output_changes_nothing(name, filled):
    _, output, options, _ = filled(name)
    again = output.with_stem("again")
    assert n_filled(run("fill", output, "-o", again, *options)) == {}
    assert_frame_equal(frame_of(again, options), frame_of(output, options))
    if output.suffix not in (".xlsx", ".sav"):  # These record when they were written.
        assert again.read_bytes() == output.read_bytes()


def test_the_dead_get_no_lifeboat_and_survivors_no_body_number(filled):
    source, output, *_ = filled("titanic3.xls")
    before, after = frame_of(source), frame_of(output)
    assert after.filter(survived=0)["boat"].count() == before.filter(survived=0)["boat"].count()
    assert after.filter(survived=1)["body"].count() == 0
    assert after["age"].null_count() == 0


def test_a_house_without_a_garage_gets_no_garage_year(filled):
    after = frame_of(filled("AmesHousing.tsv")[1])
    without = after.filter(pl.col("Garage Type") == "NA")
    assert (without.height, without["Garage Yr Blt"].count()) == (157, 0)
    assert after["Lot Frontage"].null_count() == 0


@pytest.mark.parametrize("name", ["AmesHousing.tsv", "horse-colic.data", "house-votes-84.data", "penguins_raw.csv"])
def test_a_row_alone_is_filled_as_it_is_in_its_file(name, filled, tmp_path):
    source, output = filled(name)[0], tmp_path / f"whole-{name}"
    run("fill", source, "-o", output, "--independent")
    run("fit", source, "-o", tmp_path / "model")
    lines, expected = (path.read_text().splitlines() for path in (source, output))
    head = int(not name.endswith(".data"))
    whole, gaps = frame_of(output), frame_of(source).select(pl.sum_horizontal(pl.all().is_null())).to_series()
    one, result = tmp_path / name, tmp_path / f"filled-{name}"
    for row in (3, *gaps.arg_sort(descending=True)[:2]):
        one.write_text("\n".join([*lines[:head], lines[head + row], ""]))
        run("fill", one, "--model", tmp_path / "model", "-o", result)
        # Among the other rows, the filled line reads as the same values.
        spliced = [*expected[: head + row], result.read_text().splitlines()[head], *expected[head + row + 1 :]]
        result.write_text("\n".join(spliced))
        assert_frame_equal(frame_of(result), whole)
