"""Model files: what they hold, how damage is met, and that every released format still opens.

tests/saved has a small model of each method and path for each format version, fitted on the generated tables below,
and the fills that it gave. Those files are never rewritten. Running this file adds any that the current version lacks.
"""

import hashlib
import json
import pickle
import pickletools
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run
from polars.testing import assert_frame_equal
from samples import (
    generate_catalogue,
    generate_map,
    generate_metabolites,
    generate_ratings,
    generate_sensor_network,
    intensities,
    panel,
    survey,
    water,
    with_gaps,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import unmiss
from unmiss.impute.base import BaseImputer
from unmiss.impute.migrations import FORMAT_VERSION
from unmiss.impute.registry import METHODS, get_estimator_class
from unmiss.models import default
from unmiss.models.columnwise import column_fit, joint_fit, neighborhoods
from unmiss.models.columnwise.boosting import boosting_params
from unmiss.models.predictors import stacking
from unmiss.models.problem import Learned
from unmiss.models.wide import fit as wide_fit
from unmiss.models.wide import residual_network

SAVED = Path(__file__).parents[1] / "saved"
NETWORK = {"hidden": (8,), "epochs": 3}
SETTINGS = {
    "default-linked": {"group": "patient_id", "time": "day"},
    "default-sensors": {"time": "time", "circular": {"heading": 360}},
    "default-past-only": {"time": "time", "past_only": True},
    "default-ordered": {"time": "auto", "min_probability": 0.5},
    "default-stated-limit": {"censored": "nitrate", "bounds": {"flow": (-1, None)}},
    "default-derived": {"derived": {"rate": "packs / (1 + years)"}},
    "forest": {"n_estimators": 2},
    "imlp": NETWORK | {"max_patterns": 2},
    "firefly": NETWORK | {"pretrain_epochs": 1, "iterations": 2},
    "autoencoder": NETWORK,
    "mlp": NETWORK,
}


def make_smokers(row_count=300):
    """Return a generated table with a forbidden combination, an order and a derived column."""
    rng = np.random.default_rng(0)
    is_smoker, years = rng.random(row_count) < 0.5, rng.uniform(0, 40, row_count).round(1)
    packs = np.where(is_smoker, rng.integers(1, 40, row_count), 0)
    brands = np.where(is_smoker, rng.choice(["a", "b", "c"], row_count), rng.choice(["c", "none"], row_count))
    columns = {
        "smoker": np.where(is_smoker, "yes", "no"),
        "brand": brands,
        "packs": packs,
        "years": years,
        "rate": packs / (1 + years),
    }
    return pd.DataFrame(columns | {"age": (years + rng.exponential(10, row_count)).round(1)})


def make_sorted_table(row_count=100):
    """Return a generated table with a sorted column, a ranking, and a response that is missing where `x` is high."""
    rng = np.random.default_rng(0)
    x, ranks = rng.uniform(0, 10, row_count), rng.random((row_count, 4)).argsort(axis=1) + 1
    table = pd.DataFrame(ranks, columns=list("abcd")).assign(level=np.sort(rng.normal(size=row_count)).round(1), x=x)
    return with_gaps(table).assign(
        y=np.where((x > 8) | (np.arange(row_count) == 0), np.nan, 3 * x + rng.random(row_count))
    )


def make_regions():
    """Return a generated map, with a label of many levels that depends on the location."""
    table = generate_map(400)
    return table.assign(
        region=[f"R{int(lat)}{int(lon / 2)}" for lat, lon in zip(table["lat"], table["lon"], strict=True)]
    )


def make_orders():
    """Return a generated table with two crossed keys, a label that depends on one, and a lookup on two columns."""
    table, rng = generate_ratings(3_000), np.random.default_rng(0)
    sizes, is_usual = rng.integers(2, size=len(table)), rng.random(len(table)) < 0.8
    prices, channels = rng.permutation(160)[2 * table["film"] + sizes] / 4, (table["user"] % 2 == is_usual).astype(str)
    return table.assign(user="U" + table["user"].astype(str), size=sizes, price=prices, channel=channels)


def make_sensors():
    """Return generated hourly series: related sensors, an angle, and a value that is zero at night."""
    table, rng = generate_sensor_network().iloc[:, :5], np.random.default_rng(0)
    daylight = np.maximum(-np.cos(2 * np.pi * table.index.hour.to_numpy() / 24) - 0.1, 0)
    headings = rng.normal(0, 15, len(table)).cumsum() % 360
    table = table.assign(heading=headings, solar=daylight * rng.uniform(50, 100, len(table)))
    return with_gaps(table.rename(columns=str)).reset_index()


def examples():
    """Names, with the method and the table of each."""
    mixed = pl.from_pandas(with_gaps(survey(80)))
    rng = np.random.default_rng(0)
    wide = np.clip(rng.normal(size=(160, 2)) @ rng.normal(size=(2, 130)), 0, 1)
    wide = pl.DataFrame(np.where(rng.random(wide.shape) < 0.1, np.nan, wide), nan_to_null=True)
    local = np.random.default_rng(1).normal(size=(100, 43)).repeat(3, axis=1) ** np.tile([1, 2, 3], 43)
    local = pl.DataFrame(np.where(np.random.default_rng(2).random(local.shape) < 0.1, np.nan, local), nan_to_null=True)
    parts, kind = rng.lognormal(3, 1.5, (120, 2)).round(1), rng.integers(4, size=120)
    years = np.exp(rng.uniform(5, 15, (120, 1)) + rng.normal(0.02, 0.01, (120, 5)).cumsum(axis=1))
    ruled = np.column_stack([parts, parts.sum(axis=1), kind, np.array([2.5, 9, 4, 7])[kind], years])
    ruled = pl.DataFrame(np.where(rng.random(ruled.shape) < 0.15, np.nan, ruled), nan_to_null=True)
    proteins, sampled = pl.from_pandas(2 ** intensities(70, 10, changed=0)[1]), water(80)[0]
    sampled.loc[40, "nitrate"] = "spilt"  # It keeps the column text, so that rows and fills share a file.
    (metabolites, censored_mask), knockout = generate_metabolites(30, 24), intensities(120, 10, changed=0)[1]
    knockout.columns = [f"{condition}_{index}" for condition in ("KO", "WT") for index in range(5)]
    knockout.iloc[:3] = np.where(np.arange(10) < 5, np.nan, 27 + np.arange(30).reshape(3, 10) % 4 / 10)
    return {method: (method, mixed) for method in METHODS} | {
        "default-long": ("default", pl.from_pandas(with_gaps(survey(1_300)[["height", "age"]]))),
        "default-rules": ("default", ruled),
        "default-derived": ("default", pl.from_pandas(with_gaps(make_smokers()))),
        "default-ordered": ("default", pl.from_pandas(make_sorted_table())),
        "default-linked": ("default", pl.from_pandas(panel(8)[1])),
        "default-feature-limits": ("default", pl.from_pandas(np.exp(metabolites).mask(censored_mask))),
        "default-absent-features": ("default", pl.from_pandas(knockout)),
        "default-soft-limit-rows": ("default", proteins),
        "default-soft-limit-columns": (
            "default",
            np.log2(proteins.to_pandas()).T.rename(columns=str).pipe(pl.from_pandas),
        ),
        "default-stated-limit": (
            "default",
            pl.from_pandas(sampled.assign(flow=sampled["flow"].mask(sampled.index % 7 == 1))),
        ),
        "default-text": ("default", pl.from_pandas(with_gaps(generate_catalogue(200)))),
        "default-coordinates": ("default", pl.from_pandas(with_gaps(make_regions(), 0.1))),
        "default-keys": ("default", pl.from_pandas(with_gaps(make_orders()))),
        "default-sensors": ("default", pl.from_pandas(make_sensors())),
        "default-past-only": ("default", pl.from_pandas(make_sensors())),
        "default-few-rows": ("default", wide[:12]),
        "default-many-rows": ("default", wide),
        "default-neighborhoods": ("default", local),
    }


@pytest.mark.parametrize("path", sorted(SAVED.glob("[0-9]*.unmiss")), ids=lambda path: path.stem)
def test_released_models_open_and_fill_as_they_did(path):
    rows, fills = pl.read_parquet(path.with_suffix(".parquet")).partition_by("part", include_key=False)
    imputer = unmiss.load(path)
    assert_frame_equal(imputer.transform(rows), fills, rel_tol=1e-3, abs_tol=1e-3)
    assert imputer.quality_["column"].to_list() == rows.columns
    if isinstance(imputer, unmiss.Imputer):
        assert len(imputer.uncertainty(rows).drop_nulls("lower")) > 0


def test_each_method_loads_in_a_process_that_has_imported_no_other():
    # Our modules are forgotten between files, which is far quicker than a process for each.
    script = """
import sys
for path in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("unmiss")]:
        del sys.modules[name]
    import unmiss
    assert "unmiss.stored" not in sys.modules
    unmiss.load(path)
"""
    subprocess.run([sys.executable, "-c", script, *SAVED.glob(f"{FORMAT_VERSION}-*.unmiss")], check=True)


def test_a_first_format_model_of_a_messy_file_says_and_does_what_it_did(tmp_path):
    """The files are generated. `filled.csv` and the actions are those of the release that fitted the model."""
    folder = SAVED / "1-messy"
    summary = run("fill", folder / "new.csv", "--model", folder / "model", "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == (folder / "filled.csv").read_text()
    actions = [
        unmiss.load(folder / "model").quality_["action"].to_list(),
        [own["action"] for own in summary["columns"]],
    ]
    assert actions == json.loads((folder / "actions.json").read_text())


def test_a_stored_pipeline_names_nothing_of_ours_that_may_move():
    table = with_gaps(survey(60))[["height", "age"]].to_numpy(float, na_value=np.nan)
    pipeline = make_pipeline(unmiss.Imputer(), StandardScaler()).fit(table)
    data = pickle.dumps(pipeline, 2)
    assert {name for _, name, _ in pickletools.genops(data) if str(name).startswith("unmiss.")} == {
        "unmiss.impute.registry new_imputer"
    }
    np.testing.assert_array_equal(pickle.loads(data).transform(table), pipeline.transform(table))
    assert pickle.loads(pickle.dumps(unmiss.IMLPImputer(bins=3))).bins == 3


class Tuned(unmiss.Imputer):
    def __init__(self, skipped="age"):
        super().__init__(exclude=skipped)
        self.skipped = skipped


class Rounding(unmiss.Imputer):
    def transform(self, X):
        return super().transform(X).round()


class Zeros:
    def fill(self, x, threads):
        return np.nan_to_num(x)


class OwnModel(unmiss.Imputer):
    def _learn(self, problem):
        return Learned(Zeros())


class OwnMethod(BaseImputer):
    _learn = OwnModel._learn


@pytest.mark.parametrize(
    ("cls", "reason"),
    [(Tuned, None), (Rounding, "its own transform"), (OwnModel, "a Zeros"), (OwnMethod, "extends none")],
)
def test_a_users_subclass_is_saved_or_told_why_not(cls, reason, tmp_path):
    table = with_gaps(survey(60))[["height", "weight", "age"]]
    imputer = cls().fit(table)
    copy = pickle.loads(pickle.dumps(imputer))
    assert type(copy) is cls
    pd.testing.assert_frame_equal(copy.transform(table), imputer.transform(table))
    if reason:
        with pytest.raises(unmiss.InputError, match=f"{reason}.*Pickle it"):
            imputer.save(tmp_path / "m")
        assert not list(tmp_path.iterdir())
    else:
        imputer.save(tmp_path / "m")
        pd.testing.assert_frame_equal(unmiss.load(tmp_path / "m").transform(table), imputer.transform(table))


def test_the_current_format_has_all_its_examples():
    assert {path.stem for path in SAVED.glob(f"{FORMAT_VERSION}-*.unmiss")} == {
        f"{FORMAT_VERSION}-{n}" for n in examples()
    }


@pytest.fixture
def path(tmp_path):
    table = with_gaps(survey(60)).assign(
        patient_id=pd.Categorical([f"SECRET{i}" for i in range(60)]), note=[f"SECRET remark {i}" for i in range(60)]
    )
    unmiss.Imputer(bounds={"joined": ("2019-01-01", None)}, missing_values={"age": [-1]}).fit(table).save(
        tmp_path / "m"
    )
    return tmp_path / "m"


def test_a_model_file_is_private_and_holds_no_identifier_or_text(path):
    assert b"SECRET" not in path.read_bytes()
    assert sys.platform == "win32" or stat.S_IMODE(path.stat().st_mode) == 0o600
    assert unmiss.load(path).get_params()["bounds"] == {"joined": ("2019-01-01", None)}


def resigned(content, old, new):
    """A change that the checksum cannot see."""
    assert old in content
    body = content[49:].replace(old, new, 1)
    return content[:17] + hashlib.sha256(body).digest() + body


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: b"", "not an unmiss model"),
        (lambda content: b"\x80\x04" + content, "not an unmiss model"),
        (lambda content: content[:20], "damaged"),
        (lambda content: content[:-9], "damaged"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "damaged"),
        (lambda content: content[:13] + b"\x63" + content[14:], "format 99, newer"),
        (lambda content: resigned(content, b'"class":"narrow"', b'"class":"system"'), "damaged"),
        (lambda content: resigned(content, b'"array":"<i4"', b'"array":"|O8"'), "damaged"),
        (lambda content: resigned(content, b'"array":"<i4"', b'"array":"<f4"'), "inconsistent"),
    ],
)
def test_a_damaged_or_newer_file_is_named_as_such(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(unmiss.InputError, match=message):
        unmiss.load(path)


def test_a_missing_file_or_folder(path):
    with pytest.raises(unmiss.InputError, match="No such file"):
        unmiss.load(path.with_name("other"))
    with pytest.raises(unmiss.InputError, match="Cannot write"):
        unmiss.load(path).save(path.with_name("nowhere") / "m")


if __name__ == "__main__":
    residual_network._UNITS, wide_fit._LEAST_NETWORK_ROWS = 4, 0  # A network small enough to keep in the repository.
    column_fit.boosting_params = stacking.boosting_params = lambda *shape: boosting_params(*shape)._replace(rounds=2)
    joint_fit._WIDEST_CORRECTED, neighborhoods._MOST_COLUMNS = 100, 24
    for name, (method, table) in examples().items():
        default._MARGIN = np.inf if name == "default-neighborhoods" else 0
        if not (target := SAVED / f"{FORMAT_VERSION}-{name}.unmiss").exists():
            fitted = get_estimator_class(method)(**SETTINGS.get(name, {})).fit(table)
            fitted.save(target)
            parts = (own.with_columns(part=i) for i, own in enumerate([table[:10], fitted.transform(table[:10])]))
            pl.concat(parts).write_parquet(target.with_suffix(".parquet"), statistics=False)
