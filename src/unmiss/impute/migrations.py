"""Bring the contents of an older model file up to the current format, one version at a time."""

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Record:
    """A stored object before it is built. Steps see only these, so that they outlive changes to the classes."""

    tag: str
    fields: dict[str, Any]


def migrate(item: Any, version: int) -> Any:
    for step in _STEPS[version - 1 :]:
        item = _apply_step(step, item)
    return item


def _apply_step(step: Any, item: Any) -> Any:
    if isinstance(item, Record):
        return Record(item.tag, step(item.tag, {name: _apply_step(step, part) for name, part in item.fields.items()}))
    return [_apply_step(step, part) for part in item] if isinstance(item, list) else item


_RENAMED_IN_2 = {
    "narrow": {"background": "joint"},
    "background": {"expansion": "encoding", "trust": "reliability"},
    "column-model": {"predictor": "ensemble", "spread": "intervals"},
    "predictor": {"donor_leads": "donor_estimates"},
    "corrections": {"smooth": "ridge"},
    "wide-calibration": {"swings": "usual_headroom", "spread": "intervals"},
}
_REASONS_IN_1 = {
    "excluded": "EXCLUDED",
    "not selected": "NOT_SELECTED",
    "mostly empty, may not apply": "MOSTLY_EMPTY",
    "one value or blank, may not apply": "UNTICKED",
    "identifier": "IDENTIFIER",
    "free text": "TEXT",
    "empty column": "EMPTY",
    "numbers or dates held as text": "WRITTEN_VALUES",
}


def _migrate_to_2(tag: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept a column's state in sentences, in a list by position, and as further keys of its dtype."""
    if tag == "column":
        dtype, left, unless = fields["dtype"], fields["left"], fields["unless"]
        return fields | {
            "has_strays": dtype.pop("strays", False),
            "example": dtype.pop("example", None),
            "decimals": dtype.pop("decimals", 0),
            "spelling": Record("spelling", dtype.pop("spelling")) if "spelling" in dtype else None,
            "dtype": Record("dtype", dtype) if dtype else None,
            "left": Record("reason", {"name": _REASONS_IN_1[left]}) if left else None,
            "unless": Record("condition", {"position": unless[0], "values": unless[1:]}) if unless else None,
        }
    if tag == "quality":
        actions = fields.pop("action")
        return fields | {"n_left": list(map(_parse_unfilled_count, actions, fields["n_missing"], strict=True))}
    return {_RENAMED_IN_2.get(tag, {}).get(name, name): value for name, value in fields.items()}


def _parse_unfilled_count(action: str, missing_count: int) -> int:
    if match := re.match(r"filled[a-z ]*; ([\d,]+) left", action):
        return int(match[1].replace(",", ""))
    return missing_count if action.startswith("left") else 0


def _migrate_to_3(tag: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Format 2 knew no limits of detection, and clipped fills to their bounds."""
    added: dict[str, dict[str, Any]] = {
        "column": {"censoring": None, "truncated": [False, False]},
        "schema": {"soft_limits": []},
        "fitted": {"dropouts": [], "tobits": []},
    }
    return fields | added.get(tag, {})


def _migrate_to_4(tag: str, fields: dict[str, Any]) -> dict[str, Any]:
    """In format 3 the brightest firefly never moved."""
    return fields | {"swarm": {"elitist": True}}.get(tag, {})


_RENAMED_IN_5 = {
    "column": {
        "markers": "na_values",
        "step": "resolution",
        "centre": "center",
        "seen": "allowed_values",
        "left": "skip_reason",
        "unless": "skip_condition",
        "has_strays": "has_unparsed_values",
        "example": "format_example",
        "spelling": "text_format",
        "codes": "suspected_codes",
        "bounded": "has_user_bounds",
        "most_indicators": "max_indicator_count",
        "kept": "protected_values",
        "truncated": "truncated_bounds",
    },
    "condition": {"position": "column_index"},
    "cycle": {"position": "column_index"},
    "schema": {"named": "has_names", "scales": "transforms", "links": "panel_spec"},
    "scale": {"position": "column_index", "by": "group_column_index", "centres": "centers", "spreads": "scales"},
    "soft-limit": {
        "positions": "column_indices",
        "in_rows": "features_in_rows",
        "raw": "is_multiplicative",
        "rates": "missing_rates",
    },
    "censoring": {
        "least": "min_observed",
        "most": "max_observed",
        "n_stated": "stated_count",
        "replaced": "is_replaced",
        "covers_gaps": "includes_missing",
    },
    "links": {
        "group": "group_indices",
        "time": "time_indices",
        "traits": "constant_indices",
        "by_rows": "uses_row_order",
        "steady": "stepwise_indices",
        "rising": "increasing_indices",
        "falling": "decreasing_indices",
    },
    "rules": {"positions": "column_indices", "grids": "grid_steps"},
    "equation": {"columns": "column_indices", "logged": "log_mask"},
    "derivation": {"columns": "column_indices"},
    "lookup": {"columns": "column_indices", "banded": "is_binned"},
    "order": {"columns": "column_indices", "least": "min_difference", "usual": "default_difference"},
    "combination": {"columns": "column_indices", "barred": "forbidden_mask"},
    "quality": {"n_left": "n_unfilled", "plain": "uses_baseline"},
}
_REASONS_RENAMED_IN_5 = {"UNTICKED": "FLAG", "WRITTEN_VALUES": "FORMATTED_VALUES"}


def _migrate_to_5(tag: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Format 4 had other field names, a field for each kind of model in place of stages, and no sources."""
    if tag == "reason":
        return {"name": _REASONS_RENAMED_IN_5.get(fields["name"], fields["name"])}
    if tag == "fitted":
        return _add_stages(fields)
    fields = {_RENAMED_IN_5.get(tag, {}).get(name, name): value for name, value in fields.items()}
    if tag == "schema" and (panel_spec := fields.get("panel_spec")):
        return fields | {"panel_keys": _list_panel_keys(panel_spec.fields)}
    return fields


def _add_stages(fields: dict[str, Any]) -> dict[str, Any]:
    stages = [
        Record(tag, {"models": fields[name]})
        for tag, name in (("dropout-stage", "dropouts"), ("tobit-stage", "tobits"))
        if fields[name]
    ]
    for profile in fields.get("profiles", ()):  # Only a row that reached 100 was taken for percentages.
        stages.append(Record("profile-stage", {"profile": profile, "min_capped_maximum": 100.0}))
    row_stage = {"model": fields["model"], "baseline_values": fields["typical"], "fallback_mask": fields["unpredicted"]}
    stages.append(Record("row-stage", row_stage | {"residual_scales": fields.get("deviations")}))
    if fields.get("linked"):
        stages.append(Record("panel-stage", {"model": fields["linked"]}))
    stages.append(Record("bounds-stage", {}))
    unchanged = {name: fields[name] for name in ("schema", "quality", "encode", "rules") if name in fields}
    return unchanged | {"stages": stages, "indicator_indices": fields["indicators"]}


def _list_panel_keys(panel_spec: dict[str, Any]) -> list[Record]:
    group_count = len(panel_spec["group_indices"])
    names = {"group": panel_spec["names"][:group_count], "time": panel_spec["names"][group_count:]}
    return [
        Record(
            "panel-key",
            {"role": role, "column_indices": panel_spec[f"{role}_indices"], "names": names[role], "source": None},
        )
        for role in names
        if names[role]
    ]


def _migrate_to_6(tag: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Format 6 only adds classes, and fields whose defaults mean what format 5 did."""
    return fields


_STEPS = (_migrate_to_2, _migrate_to_3, _migrate_to_4, _migrate_to_5, _migrate_to_6)
FORMAT_VERSION = len(_STEPS) + 1
