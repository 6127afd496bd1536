"""Generated tables with known structure."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa


def survey(rows=200, seed=0):
    """A complete mixed table in which every column follows one hidden trait."""
    rng = np.random.default_rng(seed)
    trait = rng.normal(size=rows)

    def noisy(spread):
        return trait + spread * rng.normal(size=rows)

    return pd.DataFrame(
        {
            "height": 170 + 8 * noisy(0.3),
            "weight": (70 + 10 * noisy(0.3)).astype("float32"),
            "age": pd.array(np.rint(45 + 10 * noisy(0.4)), dtype="Int64"),
            "rating": 2 * np.clip(np.rint(3 + noisy(0.4)), 1, 5),
            "size": pd.Categorical(np.array(["S", "M", "L"])[np.digitize(noisy(0.2), [-0.5, 0.5])], ["S", "M", "L"]),
            "team": pd.array(np.where(noisy(0.3) > 0, "north", "south"), dtype="string"),
            "member": pd.array(noisy(0.3) > 0.3, dtype="boolean"),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.rint(40 * noisy(0.3)), unit="D"),
        }
    )


def with_gaps(frame, rate=0.15, seed=1):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < rate)


def to_library(frame, library):
    if library == "polars":
        return pl.from_pandas(frame)
    return pa.Table.from_pandas(frame, preserve_index=False) if library == "pyarrow" else frame


def to_pandas(table):
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


def panel(patients=40, visits=30, seed=0):
    """Generated patients at uneven days, whole and with gaps: a trait, two series that move together, a slow label."""
    rng, shape = np.random.default_rng(seed), (patients, visits)
    who, moves = np.arange(patients).repeat(visits), rng.normal(0, 2, shape)
    truth = pd.DataFrame(
        {
            "patient_id": [f"P{1000 + k}" for k in who],
            "day": rng.integers(1, 4, shape).cumsum(axis=1).ravel(),
            "sex": rng.choice(["f", "m"], patients)[who],
            "pulse": (rng.normal(75, 12, (patients, 1)) + (moves + rng.normal(0, 0.6, shape)).cumsum(axis=1)).ravel(),
            "breaths": (rng.normal(30, 6, (patients, 1)) + moves.cumsum(axis=1) / 3).ravel(),
            "ward": np.array(list("ABC"))[(who + (rng.random(shape) < 0.06).cumsum(axis=1).ravel()) % 3],
        }
    )
    gaps = rng.random(truth.shape) < 0.15
    gaps[:, :2] = False
    return truth, truth.mask(gaps)


def intensities(features=400, samples=12, changed=30, seed=0):
    """Log2 intensities with features in rows, whole and with weak ones lost. The first few rise half-way."""
    rng = np.random.default_rng(seed)
    logs = rng.normal(25, 2, (features, 1)) + rng.normal(0, 0.4, (features, samples))
    logs[:changed, samples // 2 :] += 1.5
    lost = rng.random(logs.shape) < 0.01 + 1 / (1 + np.exp(3 * (logs - 23)))
    truth = pd.DataFrame(logs).add_prefix("sample").rename(index="P{}".format)
    return truth, truth.mask(lost)


def generate_metabolites(sample_count=60, feature_count=40, seed=0):
    """Return natural logarithms with samples in rows, and a mask of the cells below each feature's own limit."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(sample_count, 2)) @ rng.normal(0, 0.4, (2, feature_count))
    logs = rng.normal(12, 2, feature_count) + factors + rng.normal(0, 0.3, factors.shape)
    missing_mask = logs.argsort(axis=0).argsort(axis=0) < rng.choice([0, 0.15, 0.3], feature_count) * sample_count
    return pd.DataFrame(logs).add_prefix("metabolite").rename(index="sample{}".format), missing_mask


def water(rows=300, seed=0):
    """A flow, and nitrate as a laboratory reports it, with gaps. Also the true nitrate."""
    rng = np.random.default_rng(seed)
    flow = rng.normal(size=rows).round(2)
    nitrate = np.exp(-0.8 + 0.8 * flow + rng.normal(0, 0.3, rows))
    cells = [None if rng.random() < 0.15 else "<0.25" if value < 0.25 else f"{value:.2f}" for value in nitrate]
    return pd.DataFrame({"flow": flow, "nitrate": cells}), nitrate


def generate_words(count, rng, alphabet="abcdefghijklmnop"):
    return np.array(["".join(letters) for letters in rng.choice(list(alphabet), (count, 6))], object)


def generate_catalogue(row_count=900, alphabet="abcdefghijklmnop", separator=" "):
    """Return titles whose middle word sets the department and, with the weight, the price."""
    rng = np.random.default_rng(0)
    nouns, fillers = generate_words(20, rng, alphabet), generate_words(100, rng, alphabet)
    codes, weights = rng.integers(20, size=row_count), rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "title": rng.choice(fillers, row_count)
            + separator
            + nouns[codes]
            + separator
            + rng.choice(fillers, row_count),
            "department": [f"D{code % 5}" for code in codes],
            "weight": weights,
            "price": 100 + rng.normal(0, 10, 20)[codes] + 3 * weights + rng.normal(size=row_count),
        }
    )


def generate_map(row_count=900):
    """Return a level that is a smooth random field, plus a linear effect of another column."""
    rng = np.random.default_rng(0)
    points, slopes = rng.uniform([35, -110], [45, -100], (row_count, 2)).round(4), rng.normal(size=row_count)
    field = np.cos(points @ rng.normal(0, 1.3, (2, 50)) + rng.uniform(0, 7, 50)).sum(axis=1) / 5
    levels = field + slopes / 2 + rng.normal(0, 0.05, row_count)
    return pd.DataFrame({"lat": points[:, 0], "lon": points[:, 1], "slope": slopes, "level": levels})


def generate_ratings(row_count=4_000):
    """Return ratings with an effect for each user and film, and an interaction of rank one."""
    rng = np.random.default_rng(0)
    users, films = rng.integers(100, size=row_count), rng.integers(80, size=row_count)
    user_terms, film_terms = rng.normal(size=(2, 100))[:, users], rng.normal(size=(2, 80))[:, films]
    ratings = user_terms[0] + film_terms[0] + user_terms[1] * film_terms[1] + rng.normal(0, 0.3, row_count)
    return pd.DataFrame({"user": users, "film": films, "rating": ratings})


def generate_sensor_network(step_count=500, sensor_count=6, seed=0):
    """Return hourly readings of a plume that reaches each sensor one step after the previous one."""
    rng = np.random.default_rng(seed)
    plume = np.convolve(rng.normal(size=step_count + sensor_count + 59), 0.9 ** np.arange(60), "valid")
    readings = {f"s{k}": plume[sensor_count - k :][:step_count] for k in range(sensor_count)}
    noise = rng.normal(20, 0.1, (step_count, sensor_count))
    return pd.DataFrame(readings, pd.date_range("2024-01-01", periods=step_count, freq="h", name="time")) + noise


def generate_run_mask(shape, run_length, rate=0.15, seed=0):
    """Return a mask with runs of `run_length` rows, or multiples of it, that spares the first and the last row."""
    mask = (np.random.default_rng(seed).random(shape) < rate).repeat(run_length, axis=0)[: shape[0]]
    mask[[0, -1]] = False
    return mask


def compute_rmse(actual, expected):
    return float(np.sqrt(np.mean((np.asarray(actual, float) - np.asarray(expected, float)) ** 2)))
