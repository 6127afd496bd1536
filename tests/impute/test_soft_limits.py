"""Low values that drop out of a table of like measurements."""

import warnings

import numpy as np
import pandas as pd
import pytest
from samples import intensities, survey, with_gaps
from scipy.stats import false_discovery_control, ttest_ind

import unmiss
from unmiss import Imputer, baselines
from unmiss.structure.detect import detect_structures

TRUTH, SEEN = intensities()
LOST = SEEN.isna().to_numpy()
EVER_SEEN = LOST & ~LOST.all(axis=1, keepdims=True)


def error(filled, truth=TRUTH, lost=EVER_SEEN):
    return np.sqrt(np.mean((np.asarray(filled, float) - np.asarray(truth))[lost] ** 2))


def lowest(seen):
    return seen.T.fillna(seen.min(axis=1)).T.fillna(seen.min().min())


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("in_rows", [False, True])
def test_either_layout_and_scale_beats_the_lowest_value_with_honest_intervals(in_rows, raw):
    truth, table = ((2**own if raw else own).pipe(lambda own: own if in_rows else own.T) for own in (TRUTH, SEEN))
    imputer = Imputer().fit(table)
    filled = imputer.transform(table).pipe(np.log2 if raw else pd.DataFrame)
    assert error(filled if in_rows else filled.T) < 0.8 * error(lowest(SEEN))
    cells = imputer.uncertainty(table)
    values = truth.to_numpy()[cells["row"], truth.columns.get_indexer(cells["column"])]
    assert len(cells) == LOST.sum()
    assert 0.85 < np.mean((cells["lower"] < values) & (values < cells["upper"])) < 0.96
    quality = imputer.quality_.query("n_missing > 0")
    assert set(quality["action"]) == {"filled, allowing for a detection limit"}
    if not raw:
        expected = np.sqrt(np.average(quality["error"] ** 2, weights=quality["n_missing"]))
        assert expected == pytest.approx(error(filled if in_rows else filled.T, lost=LOST), rel=0.25)


@pytest.mark.parametrize("in_rows", [False, True])
def test_a_row_is_filled_alone_and_by_a_saved_model(in_rows, tmp_path):
    table = SEEN if in_rows else SEEN.T
    Imputer().fit(table[2:]).save(tmp_path / "model")
    model = unmiss.load(tmp_path / "model")
    row = table[:2] if not in_rows else table[LOST.any(axis=1)][:2]
    pd.testing.assert_frame_equal(model.transform(row[:1]), model.transform(table).loc[row.index[:1]])
    assert model.transform(row).notna().all().all()


def test_what_the_gaps_of_a_feature_say():
    table = SEEN.copy()
    table.iloc[:4] = np.nan
    table.iloc[1, 0], table.iloc[2, 1:], table.iloc[3, :6] = 22.5, 29 + np.linspace(-0.3, 0.3, 11), [26, 26.4] * 3
    never, once, stray, one_class = Imputer().fit_transform(table).iloc[:4].to_numpy()
    assert never.mean() < once[1:].mean() < 22.7
    assert stray[0] == pytest.approx(29, abs=0.3)
    assert one_class[6:].max() < 23.5


def generate_knockouts(replicate_count, knockout_count, random_rate=0.0, changed_count=0):
    """Return two conditions with features in rows. The first features are strong, but absent in the first condition."""
    rng = np.random.default_rng(0)
    logs = rng.normal(25, 2, (300, 1)) + rng.normal(0, 0.3, (300, 2 * replicate_count))
    logs[100 : 100 + changed_count, :replicate_count] += 1.5
    logs[:knockout_count] = rng.normal(28, 0.2, (knockout_count, 2 * replicate_count))
    missing_mask = rng.random(logs.shape) < random_rate + 1 / (1 + np.exp(2 * (logs - 23)))
    missing_mask[:knockout_count] = np.arange(2 * replicate_count) < replicate_count
    return pd.DataFrame(logs).mask(missing_mask).add_prefix("sample").rename(index="P{}".format)


@pytest.mark.parametrize("features_in_rows", [False, True])
def test_only_the_cells_of_an_absent_condition_are_low(features_in_rows, tmp_path):
    table = generate_knockouts(6, 8, random_rate=0.02)
    table.iloc[0, 8] = np.nan
    table = table if features_in_rows else table.T
    Imputer().fit(table).save(tmp_path / "model")
    model = unmiss.load(tmp_path / "model")
    filled = model.transform(table)
    pd.testing.assert_frame_equal(model.transform(table[:1]), filled[:1])
    for completed in filled, unmiss.multiply_impute(table, m=2)[0]:
        values = completed.to_numpy() if features_in_rows else completed.to_numpy().T
        assert values[:8, :6].mean() < 23
        assert values[0, 8] > 26


@pytest.mark.parametrize("source", ["names", "column", "clusters", "shared missingness", None])
def test_conditions_decide_where_random_gaps_could_explain_a_block(source):
    knockout_count = 15 if source == "shared missingness" else 1
    table = generate_knockouts(4, knockout_count, random_rate=0.1, changed_count=50 * (source == "clusters"))
    if source == "names":
        table.columns = [f"{condition}_{index}" for condition in ("KO", "WT") for index in range(4)]
    if source == "column":
        fills = Imputer().fit_transform(table.T.assign(genotype=["KO"] * 4 + ["WT"] * 4))["P0"][:4]
    else:
        fills = Imputer().fit_transform(table).iloc[0, :4]
    assert fills.mean() < 23 if source else fills.mean() > 27


def test_a_batch_that_lacks_many_features_is_not_low():
    assert Imputer().fit_transform(generate_knockouts(6, 80)).iloc[:80, :6].mean().mean() > 27


def test_a_sample_that_holds_nothing_is_not_taken_for_a_weak_one():
    table = SEEN.T.copy()
    table.iloc[3] = np.nan
    assert Imputer().fit_transform(table).iloc[3].mean() == pytest.approx(TRUTH.mean().mean(), abs=0.2)


def test_annotations_of_features_are_no_samples():
    rng, raw = np.random.default_rng(0), 2**SEEN
    table = raw.assign(peptides=rng.poisson(2 ** (TRUTH.mean(axis=1) - 22)), mass=rng.lognormal(4, 0.6, len(raw)))
    table = table.assign(total=raw.sum(axis=1, min_count=1), gene=[f"G{k}" for k in range(len(raw))])
    table.iloc[::9, table.columns.get_loc("mass")] = np.nan
    assert unmiss.describe(table).limits[0]["columns"] == list(raw)
    filled = Imputer().fit_transform(table)
    assert filled["mass"].between(table["mass"].min(), table["mass"].max()).all()
    pd.testing.assert_frame_equal(filled[list(raw)], Imputer().fit_transform(raw))


def test_annotations_of_samples_are_no_features():
    table = SEEN.T.assign(kind=["a"] * 6 + ["b"] * 5 + [None], bmi=[np.nan, *np.linspace(19, 31, 11)], notes=np.nan)
    assert unmiss.describe(table).limits[0]["columns"] == list(SEEN.index)
    filled = Imputer().fit_transform(table)
    assert filled.columns[filled.isna().any()].tolist() == ["notes"]


def test_a_feature_that_one_class_lacks_is_not_taken_not_to_apply():
    table = intensities(80, 60)[1].T.assign(kind=["a"] * 30 + ["b"] * 30)
    table.iloc[30:, 0] = np.nan
    assert Imputer().fit_transform(table).notna().all().all()


@pytest.mark.filterwarnings("ignore:Precision loss")
def test_filling_makes_no_discoveries():
    seen = intensities(1_500, 16, changed=200)[1]
    filled = Imputer().fit_transform(seen).to_numpy()[seen.notna().any(axis=1)]
    found = np.flatnonzero(false_discovery_control(ttest_ind(filled[:, :8], filled[:, 8:], axis=1).pvalue) <= 0.05)
    assert len(found) > 150
    assert np.mean(found >= seen[:200].notna().any(axis=1).sum()) < 0.1


def ordinary_tables():
    rng = np.random.default_rng(0)
    luck, weak = rng.random(TRUTH.shape), TRUTH.mean(axis=1).rank(pct=True).to_numpy()[:, None]
    yield "random gaps", TRUTH.mask(luck < 0.25)
    yield "random gaps, turned", TRUTH.mask(luck < 0.25).T
    yield "high values lost", TRUTH.mask(TRUTH > 27)
    yield "a survey", with_gaps(survey(300))
    years = np.exp(TRUTH.iloc[:, :1].to_numpy() + rng.normal(0.02, 0.01, TRUTH.shape).cumsum(axis=1))
    yield "small countries report less", pd.DataFrame(years).mask(luck < 0.6 * (1 - weak) ** 3)
    yield (
        "early years lack entries",
        pd.DataFrame(
            np.exp(np.linspace(0, 9, len(luck))[:, None] + rng.normal(0, 0.03, luck.shape).cumsum(axis=0))
        ).mask(luck < np.linspace(0.8, 0, len(luck))[:, None] ** 3),
    )
    yield "the weak leave a study", TRUTH.mask((luck < 0.3 * (1 - weak) ** 3).cumsum(axis=1) > 0)
    yield "counts", pd.DataFrame(rng.poisson(2 ** (TRUTH - 23)))
    yield "small amounts, asked of few", (2 ** TRUTH[:60]).mask((weak[:60] < 0.25) & (np.arange(12) % 3 > 0)).T


@pytest.mark.parametrize("table", [pytest.param(table, id=name) for name, table in ordinary_tables()])
def test_other_tables_have_no_soft_limit(table):
    examined = detect_structures(table).base_table
    assert not examined.schema.soft_limits
    assert not examined.suspect_zero_indices


def test_it_can_be_turned_off_and_baselines_stay_as_published():
    for imputer in Imputer(censored=False), baselines.ModeImputer():
        assert (imputer.fit_transform(SEEN.iloc[:100, :5]).min() >= SEEN.iloc[:100, :5].min()).all()
        assert not imputer.fitted_.schema.soft_limits


def test_zeros_draw_a_hint_and_stay():
    zeros = (2**SEEN).fillna(0)
    with pytest.warns(UserWarning, match="--na 0"):
        assert Imputer(only="sample0").fit_transform(zeros).equals(zeros)
    with warnings.catch_warnings(action="error"):
        assert not any("--na 0" in line for line in unmiss.describe(zeros, keep=0).reading)
        pd.testing.assert_frame_equal(Imputer(missing_values=0).fit_transform(zeros), Imputer().fit_transform(2**SEEN))


def test_words_for_undetected_are_gaps_to_the_model_and_replaced_on_request():
    table = SEEN.astype(object).fillna("<LOD")
    assert Imputer().fit_transform(table).equals(table)
    assert Imputer(censored="all").fit_transform(table[:80].T).astype(float).notna().all().all()
    assert error(Imputer(censored="all").fit_transform(table)) < 0.8 * error(lowest(SEEN))


def test_real_proteins(data_folder):
    logs = np.log2(pd.read_csv(data_folder / "screening/proteins.csv.gz", index_col=0, na_values="Filtered").dropna())
    lost = np.random.default_rng(0).random(logs.shape) < 1 / (1 + np.exp(4 * (logs - np.quantile(logs, 0.15))))
    seen, lost = logs.mask(lost), lost.to_numpy()
    assert error(np.log2(Imputer().fit_transform(2**seen)), logs, lost) < 0.85 * error(lowest(seen), logs, lost)
