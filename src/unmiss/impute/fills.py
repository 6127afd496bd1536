"""Predict a table's missing cells with a fitted model, and select those that are filled."""

from dataclasses import replace
from typing import Any

from unmiss.impute.fitted import Fitted, Prediction
from unmiss.impute.min_probability import LabelThreshold, count_uncertain_labels
from unmiss.models.conformal import STANDARD_COVERAGE
from unmiss.table.table import Table


def get_required_coverage(fitted: Fitted, coverage: float | None) -> float | None:
    """Return the coverage to predict with. Without one, a prediction has no probabilities for a threshold."""
    return coverage or (STANDARD_COVERAGE if fitted.label_threshold else None)


def apply_threshold(fitted: Fitted, table: Table, prediction: Prediction) -> Table:
    """Return `table`, in which the labels below the model's `min_probability` are no longer fillable."""
    if not fitted.label_threshold:
        return table
    return fitted.label_threshold.exclude_uncertain_labels(table, prediction.values, prediction.probability)


def predict_fills(
    fitted: Fitted, table: Table, thread_count: int, coverage: float | None = None
) -> tuple[Table, Prediction]:
    """Return `table` after `apply_threshold`, and its prediction."""
    prediction = fitted.predict(table, thread_count, get_required_coverage(fitted, coverage))
    return apply_threshold(fitted, table, prediction), prediction


def fill_frame(fitted: Fitted, table: Table, thread_count: int) -> Any:
    table, prediction = predict_fills(fitted, table, thread_count)
    return fitted.build_frame(table, prediction.values)


def set_min_probability(fitted: Fitted, min_probability: float | None) -> Fitted:
    """Return the model with a threshold of `min_probability`, or unchanged if that is None."""
    if min_probability is None:
        return fitted
    return replace(fitted, label_threshold=LabelThreshold(float(min_probability), [0] * len(fitted.schema.columns)))


def record_uncertain_counts(fitted: Fitted, table: Table, thread_count: int) -> Fitted:
    """Return the model with the number of labels that its threshold leaves unfilled in `table`."""
    if not fitted.label_threshold:
        return fitted
    counts = count_uncertain_labels(predict_fills(fitted, table, thread_count)[0]).tolist()
    return replace(fitted, label_threshold=replace(fitted.label_threshold, uncertain_counts=counts))


def tabulate_quality(fitted: Fitted, names: list[Any] | None = None) -> dict[str, Any]:
    """Return the columns of `quality_`, whose actions include the uncertain labels."""
    quality, threshold = fitted.quality, fitted.label_threshold
    columns = quality.to_columns(fitted.schema, names)
    if threshold:
        entries = zip(columns["action"], threshold.uncertain_counts, quality.n_missing, quality.n_unfilled, strict=True)
        columns["action"] = [
            threshold.extend_action(action, uncertain_count, missing_count - unfilled_count - uncertain_count)
            for action, uncertain_count, missing_count, unfilled_count in entries
        ]
    return columns
