"""Generated tables to try things on."""

from typing import Any

import numpy as np
import polars as pl


def example_table(rows: int = 1_000, seed: int = 0, *, gaps: bool = True) -> pl.DataFrame:
    """A made-up commuting survey, as a polars frame. No real person is in it.

    Answers go missing at random, and income more often among the young. `parking_cost` applies only to drivers.

    Parameters
    ----------
    rows : int
    seed : int
    gaps : bool
        False gives the same table without the missing answers.

    Returns
    -------
    polars.DataFrame

    Examples
    --------
    >>> import unmiss
    >>> unmiss.example.example_table(50).shape
    (50, 11)
    """
    rng = np.random.default_rng(seed)

    def noise(spread: float) -> Any:
        return spread * rng.normal(size=rows)

    def labels(names: list[str], codes: Any) -> pl.Series:
        return pl.Series(names).gather(codes)

    age = rng.integers(19, 68, rows)
    schooling = rng.choice(3, rows, p=[0.35, 0.4, 0.25])
    experience = np.clip(age - 18 - 3 * schooling - rng.poisson(2, rows), 0, None)
    area = rng.choice(3, rows, p=[0.45, 0.35, 0.2])
    income = 21_000 * np.exp(0.28 * schooling + 0.11 * np.sqrt(experience) - 0.07 * area + noise(0.14))
    distance = np.exp(1.0 + 0.85 * area + noise(0.45))
    transport = np.digitize(np.log(distance) + noise(0.3), [1.0, 1.9])
    minutes = 4 + distance * np.array([4.5, 3.2, 1.5])[transport] * np.exp(noise(0.12))
    table = pl.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "age": age,
            "education": labels(["school", "college", "university"], schooling),
            "experience": experience,
            "income": (np.rint(income / 100) * 100).astype(int),
            "area": labels(["city", "suburb", "country"], area),
            "distance_km": distance.round(1),
            "transport": labels(["bike", "bus", "car"], transport),
            "minutes": np.rint(minutes).astype(int),
            "parking_cost": pl.Series(np.rint(np.clip(90 - 30 * area + noise(8), 0, None)).astype(int)),
            "satisfied": labels(["no", "yes"], (np.log(income / 40_000) - minutes / 30 + noise(0.25) > -0.7) * 1),
        }
    ).with_columns(pl.when(pl.col("transport") == "car").then(pl.col("parking_cost")))
    chances: dict[str, Any] = dict.fromkeys(["education", "experience", "area", "distance_km", "minutes"], 0.1)
    chances["income"] = np.clip(0.45 - age / 150, 0.03, None)
    return table.with_columns(
        pl.when(pl.Series(rng.random(rows) >= chance)).then(pl.col(name)) for name, chance in chances.items() if gaps
    )


def example_series(rows: int = 1_000, seed: int = 0, *, gaps: bool = True) -> pl.DataFrame:
    """Made-up hourly meter readings of two buildings, as a polars frame. `total_kwh` is the sum of the other two.

    Readings go missing singly, and in outages of up to a day and a half.

    Parameters
    ----------
    rows : int
    seed : int
    gaps : bool
        False gives the same table without the missing readings.

    Returns
    -------
    polars.DataFrame

    Examples
    --------
    >>> import unmiss
    >>> unmiss.example.example_series(50).shape
    (50, 6)
    """
    rng, (hour, building) = np.random.default_rng(seed), np.divmod(np.arange(rows), 2)

    def wandering(spread: float, *, shared: bool = False) -> Any:
        paths = [np.convolve(rng.normal(size=hour[-1] + 72), np.hanning(72), "valid") / 5 for _ in range(2)]
        return spread * np.array(paths)[building * (not shared), hour]

    daylight = -np.cos(2 * np.pi * (hour - 2) / 24)
    outdoor = 6 + 3 * daylight + wandering(3, shared=True) + wandering(0.7) + rng.normal(0, 0.2, rows)
    heating = (20 + 8 * building) * (1.9 - outdoor / 20) + wandering(2.5) + rng.normal(0, 0.5, rows)
    lighting = (12 + 5 * building) * (1 + 0.5 * daylight) + wandering(1) + rng.normal(0, 0.4, rows)
    readings = {"outdoor_c": outdoor.round(1), "heating_kwh": heating.round(1), "lighting_kwh": lighting.round(1)}
    readings["total_kwh"] = (readings["heating_kwh"] + readings["lighting_kwh"]).round(1)
    lost = rng.random((len(readings), rows)) < 0.04
    for start in rng.integers(rows, size=1 + rows // 150):
        lost[rng.random(len(readings)) < 0.55, start : start + 2 * rng.integers(6, 37) : 2] = True
    keys = {
        "building": pl.Series(["library", "town hall"]).gather(building),
        "time": np.datetime64("2025-01-06", "ms") + hour.astype("m8[h]"),
    }
    columns = {name: np.where(own & gaps, np.nan, readings[name]) for name, own in zip(readings, lost, strict=True)}
    return pl.DataFrame(keys | columns, nan_to_null=True)
