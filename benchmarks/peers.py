"""Run a Python peer for `common.run_peer`. It imports no unmiss, so it can live in an environment of its own."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer


def as_frame(x, labels):
    return pd.DataFrame({f"v{j}": pd.Categorical(own) if labels[j] else own for j, own in enumerate(x.T)})


def with_miceforest(x, labels, task, draws):
    """Single values use no mean matching, which is most accurate. Draws use the fast kind: adult breaks the other."""
    import miceforest

    frame, matching = (
        as_frame(x, labels),
        {"mean_match_strategy": "fast"} if task == "draw" else {"mean_match_candidates": 0},
    )
    fitted_rows = frame if task in ("fill", "draw") else frame.iloc[:10_000]
    kernel = miceforest.ImputationKernel(fitted_rows, num_datasets=draws, random_state=0, **matching)
    kernel.mice(5)
    if task in ("fill", "draw"):
        return [kernel.complete_data(draw).to_numpy(float) for draw in range(draws)], None
    return [x], lambda rows: kernel.impute_new_data(frame.iloc[rows].reset_index(drop=True)).complete_data(
        0, iteration=5
    )


def with_scikit_learn(imputer, x, labels, task):
    """Labels go in as indicators and numbers standardised, as a careful user would pass them."""
    owners = np.repeat(np.arange(len(labels)), np.where(labels, np.nanmax(x, axis=0) + 1, 1).astype(int))
    centre, scale = np.nanmean(x, axis=0), np.nanstd(x, axis=0) + 1e-12
    level = np.arange(len(owners)) - np.searchsorted(owners, owners)
    spread = np.where(labels[owners], (x[:, owners] == level) + 0 * x[:, owners], ((x - centre) / scale)[:, owners])
    if task != "fill":
        imputer.fit(spread[:10_000])
        return [x], lambda rows: imputer.transform(spread[rows])
    filled = imputer.fit_transform(spread)
    own = [filled[:, owners == j] for j in range(len(labels))]
    back = [part.argmax(axis=1) if labels[j] else centre[j] + scale[j] * part[:, 0] for j, part in enumerate(own)]
    return [np.column_stack(back)], None


def main(folder, peer, task, count, draws, kinds):
    """Tasks: "fill", "draw", and applying a fitted model to all rows ("batch") or to the first ("row")."""
    warnings.simplefilter("ignore")
    labels = np.array([kind == "L" for kind in kinds])
    tables = np.fromfile(Path(folder, "tables")).reshape(int(count), -1, len(kinds))
    if peer == "miceforest":
        import miceforest  # noqa: F401  Importing is not part of its time.
    results, start = [], time.perf_counter()
    for x in tables:
        if peer == "miceforest":
            filled, apply = with_miceforest(x, labels, task, int(draws))
        else:
            imputer = KNNImputer() if peer == "KNNImputer" else IterativeImputer(random_state=0)
            filled, apply = with_scikit_learn(imputer, x, labels, task)
        results += filled
    seconds = time.perf_counter() - start
    if apply:
        seconds = np.inf
        for _ in range(5 if task == "row" else 1):
            start = time.perf_counter()
            apply(slice(0, 1 if task == "row" else None))
            seconds = min(seconds, time.perf_counter() - start)
    np.array(results, float).tofile(Path(folder, "results"))
    Path(folder, "seconds").write_text(str(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
