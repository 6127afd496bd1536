"""Text, coordinates and keys as predictors, on generated tables with planted effects."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run
from samples import generate_catalogue, generate_map, generate_ratings, generate_words

import unmiss
from unmiss.impute.stages.predictors.stage import PredictorStage
from unmiss.models.predictors.ngrams import hash_texts


def hide_cells(table, name, mask=None):
    mask = np.random.default_rng(1).random(len(table)) < 0.2 if mask is None else np.asarray(mask)
    return table.assign(**{name: table[name].mask(mask)})


def score_fills(table, name, mask=None, **parameters):
    """Return the true error, the stated error, and the coverage or the mean probability."""
    incomplete = hide_cells(table, name, mask)
    imputer = unmiss.Imputer(**parameters).fit(incomplete)
    cells = imputer.uncertainty(incomplete).query("column == @name")
    truth, stated = table[name].to_numpy()[cells["row"]], imputer.quality_.set_index("column")["error"][name]
    assert len(cells) == incomplete[name].isna().sum()
    if truth.dtype.kind != "f":
        return np.mean(cells["label"] != truth), stated, cells["probability"].mean()
    return (
        np.sqrt(np.mean((cells["value"] - truth) ** 2)),
        stated,
        np.mean(cells["lower"].le(truth) & cells["upper"].ge(truth)),
    )


def list_kinds(imputer):
    return list(imputer.structures_["kind"])


@pytest.fixture(scope="module")
def catalogue_imputer():
    return unmiss.Imputer().fit(generate_catalogue())


@pytest.mark.parametrize(
    ("alphabet", "separator"), [("abcdefghijklmnop", " "), ([*map(chr, range(0x4E00, 0x4E80))], "")]
)
def test_words_predict_a_number_in_any_script(alphabet, separator):
    table = generate_catalogue(alphabet=alphabet, separator=separator).drop(columns="department")
    error, stated, coverage = score_fills(table, "price")
    assert error < 2
    assert 0.75 < stated / error < 1.35
    assert 0.8 < coverage < 0.97


def test_text_can_be_turned_off_and_is_never_filled():
    table = hide_cells(generate_catalogue().drop(columns="department"), "title", np.arange(900) < 5)
    assert score_fills(table, "price", text=None)[0] > 7
    assert unmiss.fill(hide_cells(table, "price"))["title"].isna().sum() == 5


def test_the_effects_of_list_items_add_up():
    rng = np.random.default_rng(0)
    is_selected, names = rng.random((900, 8)) < 0.4, np.array(["C", "C#", "C++", "R", "Go", "F#", "SQL", "Lua"])
    table = pd.DataFrame({"skills": ["|".join(["any", *names[row]]) for row in is_selected]})
    table["pay"] = is_selected @ rng.uniform(5, 50, 8) + rng.normal(size=900)
    assert score_fills(table, "pay", group="auto")[0] < 2


def test_the_prefix_of_a_code_predicts():
    rng = np.random.default_rng(0)
    families = rng.integers(20, size=800)
    table = pd.DataFrame({"part_no": [f"{chr(65 + family)}X-{index:04}" for index, family in enumerate(families)]})
    assert score_fills(table.assign(mass=rng.normal(0, 10, 20)[families] + rng.normal(size=800)), "mass")[0] < 1.6


def test_text_that_says_nothing_changes_nothing():
    table = generate_catalogue().drop(columns="department")
    table = hide_cells(table.assign(title=table["title"].to_numpy()[::-1]), "price")
    pd.testing.assert_frame_equal(unmiss.fill(table), unmiss.fill(table, text=None))


@pytest.mark.parametrize("predictor", ["text", "numbers"])
def test_a_label_of_hundreds_of_levels_is_calibrated(predictor):
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=3_000)
    table = pd.DataFrame({"maker": [f"M{code}" for code in codes]})
    if predictor == "text":  # A fifth of the titles name a random maker's product.
        named = np.where(rng.random(3_000) < 0.2, rng.integers(300, size=3_000), codes)
        table["title"] = generate_words(300, rng)[named] + " " + generate_words(3_000, rng)
    else:
        table[list("abcd")] = rng.normal(size=(300, 4))[codes] + rng.normal(0, 0.18, (3_000, 4))
    error, stated, probability = score_fills(table, "maker")
    assert error < 0.3
    assert abs(stated - error) < 0.07
    assert abs(1 - probability - error) < 0.06


def test_an_unseen_word_widens_the_interval_and_lowers_the_probability(catalogue_imputer):
    rows = generate_catalogue()[:2].assign(price=np.nan, department=None)
    rows.loc[1, "title"] = "zzyzx wxyzz"
    cells = catalogue_imputer.uncertainty(rows).set_index(["column", "row"])
    widths, probabilities = (cells["upper"] - cells["lower"])["price"], cells["probability"]["department"]
    assert widths[0] < 10
    assert widths[1] > 20
    assert probabilities[0] > 0.9
    assert probabilities[1] < 0.5


def test_one_row_and_a_loaded_model_give_the_same_fill(catalogue_imputer, tmp_path):
    rows = generate_catalogue()[:20].assign(price=np.nan)
    catalogue_imputer.save(tmp_path / "model")
    expected = catalogue_imputer.transform(rows)
    pd.testing.assert_frame_equal(unmiss.load(tmp_path / "model").transform(rows[7:8]), expected[7:8])
    pd.testing.assert_frame_equal(
        catalogue_imputer.transform(dd.from_pandas(rows, 3)).compute(), expected, check_dtype=False
    )
    assert catalogue_imputer.transform(rows[:0]).empty


def test_only_the_start_of_a_long_cell_is_read(catalogue_imputer):
    rows = generate_catalogue()[:1].assign(price=np.nan)
    fills = [
        catalogue_imputer.transform(rows.assign(title=rows["title"] + " ab" * count)) for count in (1_000, 300_000)
    ]
    assert fills[0]["price"][0] == fills[1]["price"][0]


def test_a_model_holds_no_hash_of_a_single_text(tmp_path):
    table = generate_catalogue()
    table.loc[:9, "title"] = "qqsecretqq"  # one text, however many rows repeat it
    imputer = unmiss.Imputer().fit(table)
    (vocabulary,) = imputer.fitted_.get_stage(PredictorStage).vocabularies
    assert not np.isin(hash_texts(["qqsecretqq"]).indices, vocabulary.buckets).any()
    imputer.save(tmp_path / "model")
    assert not any(word.encode() in (tmp_path / "model").read_bytes() for word in table["title"][10].split())


def test_a_label_of_one_text_gets_no_weights():
    table = generate_catalogue()
    table.loc[0, "department"] = "rare"
    (column,) = [
        c for c in unmiss.Imputer().fit(table).fitted_.get_stage(PredictorStage).columns if c.covariates is None
    ]
    assert set(column.models[0].classes) == set(range(table["department"].nunique() - 1))


@pytest.mark.parametrize(
    ("names", "source"), [(("lat", "lon"), "column_name"), (("Breite", "Länge"), "data"), (("y", "x"), "column_name")]
)
def test_coordinates_are_found_and_kriged(names, source):
    table = generate_map().rename(columns=dict(zip(("lat", "lon"), names, strict=True)))
    error, stated, coverage = score_fills(table, "level")
    assert error < 0.6 * score_fills(table, "level", coordinates=None)[0]
    assert 0.75 < stated / error < 1.35
    assert 0.8 < coverage < 0.97
    found = unmiss.describe(table).structures.query("kind == 'coordinates'").iloc[0]
    assert (list(found["columns"]), found["source"]) == (list(names), source)


def test_distance_crosses_the_antimeridian():
    table = generate_map()
    shifted = table.assign(lon=(table["lon"] + 180 + 285) % 360 - 180)
    near_mask = shifted["lon"].abs() > 179.5
    assert score_fills(shifted, "level", near_mask & (table.index % 2 == 0))[0] < 0.25


def test_a_coordinate_may_also_be_the_group():
    table = hide_cells(generate_map(300).round({"lat": 0}), "level")
    assert unmiss.fill(table, group="lat", time="lon")["level"].notna().all()


def test_measurements_are_not_taken_for_coordinates():
    rng = np.random.default_rng(0)
    x, y = rng.normal(50, 8, (2, 600))
    assert "coordinates" not in list(
        unmiss.describe(pd.DataFrame({"x": x, "y": y, "z": x * y + rng.normal(size=600)})).structures["kind"]
    )


def test_a_region_without_values_gets_honest_intervals():
    table = generate_map()
    error, stated, coverage = score_fills(table, "level", table["lon"] > -101)
    assert stated > 0.6 * error
    assert coverage > 0.75


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"coordinates": ("lon", "level")}, "'lon' has the latitude -1.*outside -90 to 90"),
        ({"coordinates": ("lat", "lng")}, "'lng'"),
        ({"coordinates": "lat"}, "two columns"),
        ({"coordinates": ("lat", "lon"), "exclude": "lon"}, "'lon' is excluded"),
        ({"text": ["titel"]}, "'titel'"),
        ({"text": "level", "only": "level"}, "'level' cannot be in both text and only"),
    ],
)
def test_a_wrong_column_is_named(parameters, message):
    with pytest.raises(unmiss.InputError, match=message):
        unmiss.fill(generate_map(50), **parameters)


def test_a_latitude_out_of_range_is_reported_and_not_located():
    table = generate_map()
    table.loc[3, "lat"] = 412.7
    assert "not located: 1" in unmiss.describe(table).structures.set_index("kind")["description"]["coordinates"]
    with pytest.raises(unmiss.InputError, match=r"'lat' has the latitude 412\.7 in row 3"):
        unmiss.fill(table, coordinates=["lon", "lat"])


@pytest.mark.parametrize("names", [("user_id", "film_id"), ("a", "b")])
def test_crossed_integer_keys_and_their_interaction_predict(names):
    table = generate_ratings().set_axis([*names, "rating"], axis=1)
    error, stated, coverage = score_fills(table, "rating", group="auto")
    assert error < 0.45
    assert 0.8 < stated / error < 1.3
    assert 0.85 < coverage < 0.96


def test_an_unseen_key_is_allowed_for():
    table = generate_ratings().astype({"user": str, "film": "category"}).rename(columns={"user": "shop"})
    error, stated, coverage = score_fills(
        table.assign(shop="S" + table["shop"]), "rating", table["film"].cat.codes < 12
    )
    assert 0.7 < stated / error < 1.4
    assert coverage > 0.82


def test_identifiers_are_not_stored_and_need_linked_rows(tmp_path):
    table = hide_cells(generate_ratings().set_axis(["user_id", "film_id", "rating"], axis=1), "rating")
    assert "key" not in list_kinds(unmiss.Imputer().fit(table))
    imputer = unmiss.Imputer(group="auto").fit(table)
    (model,) = imputer.fitted_.get_stage(PredictorStage).columns[0].models
    assert all(term.key.levels is None and term.effects.size == term.factors.size == 0 for term in model.terms)
    row = table[table["rating"].isna()][:1]
    cell = imputer.uncertainty(row).iloc[0]
    assert cell["upper"] - cell["lower"] > 4  # One row says nothing of its user or film.
    pd.testing.assert_frame_equal(imputer.transform(dd.from_pandas(table, 4)).compute(), imputer.transform(table))


def test_two_columns_determine_a_third():
    rng = np.random.default_rng(0)
    products, sizes = rng.integers(25, size=900), rng.integers(3, size=900)
    table = pd.DataFrame({"product": [f"item {code}" for code in products], "size": np.array(list("SML"))[sizes]})
    table["price"] = (rng.permutation(2_000)[:75].reshape(25, 3) / 100)[products, sizes]
    incomplete = hide_cells(hide_cells(table, "price"), "size", np.arange(900) % 10 == 0)
    imputer = unmiss.Imputer().fit(incomplete)
    assert imputer.rules_["rule"].tolist() == ["price is fixed by product and size"]
    filled, is_determined = imputer.transform(incomplete), incomplete.isna().sum(axis=1) < 2
    pd.testing.assert_frame_equal(filled[is_determined], table[is_determined])
    assert len(filled.drop_duplicates()) == 75


def test_the_command_reports_and_maps_its_predictors(tmp_path):
    source, report = tmp_path / "in.csv", tmp_path / "report.html"
    pl.from_pandas(hide_cells(generate_map(), "level")).write_csv(source)
    summary = run("fill", source, "-o", tmp_path / "out.csv", "--coordinates", "lat,lon", "--report", report)
    assert "lat and lon: nearby rows help to fill 'level'." in summary["notes"]
    assert "outlined squares are fills" in report.read_text()
    assert not run("fill", source, "-o", tmp_path / "out.csv", "--no-coordinates")["structures"]
    assert "cannot be used with --no-text" in run("fill", source, "--text", "lat", "--no-text", status=2)
