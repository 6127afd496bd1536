"""People's names and numeric keys are identifiers; labels and quantities that resemble them are not."""

import numpy as np
import pandas as pd
import pytest

from unmiss import Imputer
from unmiss.structure.detect import detect_structures

ROW_COUNT = 240
RNG = np.random.default_rng(0)
X = RNG.normal(size=ROW_COUNT)
KEYS = RNG.integers(10**8, 10**9, ROW_COUNT)
WORDS = [f"Zq{chr(97 + index % 26)}{chr(97 + index // 26)}" for index in range(40)]
FULL_NAMES = [f"{first} {last}" for first, last in zip(WORDS, reversed(WORDS), strict=True)]
COMMON_NAMES = ["Maria Okafor", "John Lindqvist", "Wei Zhang", "Tomasz Wrona", "José Iriarte", "Aiko Tanaka"]


def infer_kind(name, values):
    return (
        detect_structures(pd.DataFrame({"x": X, name: np.resize(values, ROW_COUNT)})).base_table.schema.columns[1].kind
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_name", WORDS[:4]),
        ("Kundenname", WORDS),
        ("Name of employee", WORDS),
        ("name", FULL_NAMES),
        ("attending physician", FULL_NAMES[:6]),
        ("customer", WORDS),
        ("v7", COMMON_NAMES),
        ("Behandler", [", ".join(name.upper().split()[::-1]) for name in COMMON_NAMES]),
        ("USUBJID", [f"S-{index}" for index in range(40)]),
        ("v7", [f"0{key}" for key in KEYS[:80]]),
        ("NHS", [f"{key // 10**6} {key % 1000:03} {key % 10**4:04}" for key in KEYS[:80]]),
        ("v7", KEYS[:80]),
        ("v7", KEYS),
        ("Versichertennummer", np.sort(KEYS[:80]) // 1000),
        ("PATNO", 3000 + 7 * np.arange(80)),
        ("patient", KEYS[:8]),
    ],
)
def test_identifier(name, values):
    assert infer_kind(name, values) == "identifier"


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("product_name", FULL_NAMES, "category"),
        ("name", ["height", "weight", "pulse"], "category"),
        ("subject", ["Art History", "Modern Languages", "Earth Science", "Civil Law", "Pure Maths"], "category"),
        ("county", ["Jackson County", "Lee County", "Clark County", "Polk County"], "category"),
        ("owner", ["yes", "no"], "category"),
        ("season", [f"{year}-{year + 1}" for year in range(1990, 2020)], "category"),
        ("revenue", (5e8 + 9e7 * X + RNG.normal(0, 5e7, ROW_COUNT)).astype(int), "whole"),
        ("budget", KEYS // 1000 * 1000, "whole"),
        ("amount_paid", (5e5 + 9e4 * X).astype(int), "whole"),
        ("v7", 20_240_101 + np.arange(28), "whole"),
        ("timestamp", 10**9 + KEYS, "whole"),
    ],
)
def test_not_an_identifier(name, values, expected):
    assert infer_kind(name, values) == expected


def test_a_serial_number_of_people_predicts_and_is_not_filled():
    subjects = np.arange(ROW_COUNT) // 8
    table = pd.DataFrame({"subject": subjects, "y": subjects + X}).mask(RNG.random((ROW_COUNT, 2)) < 0.1)
    imputer = Imputer()
    filled = imputer.fit_transform(table)
    assert filled["subject"].equals(table["subject"])
    assert imputer.quality_["error"].iloc[1] < 0.6 * imputer.quality_["baseline_error"].iloc[1]


def test_numeric_overrides_a_key():
    table = pd.DataFrame({"x": X, "v7": np.where(np.arange(ROW_COUNT) % 10, KEYS, np.nan)})
    assert Imputer().fit_transform(table)["v7"].equals(table["v7"])
    assert Imputer(numeric="v7").fit_transform(table)["v7"].notna().all()


@pytest.mark.parametrize("seed", range(5))
def test_long_amounts_follow_a_bell_curve_and_keys_do_not(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "lognormal": rng.lognormal(22, 0.25, 300),
        "normal": rng.normal(5e8, 6e7, 300),
        "uniform": rng.uniform(1e9, 1e10, 300),
        "narrow": rng.uniform(4.1e9, 4.1001e9, 300),
        "blocks": rng.choice([2e9, 5e9, 7e9], 300, p=[0.05, 0.9, 0.05]) + rng.uniform(0, 1e8, 300),
    }
    schema = detect_structures(pd.DataFrame(columns).round()).schema
    assert [column.kind for column in schema.columns] == ["whole"] * 2 + ["identifier"] * 3
