"""The only caller of detectors, and the only module that knows their order."""

from collections.abc import Sequence
from typing import Any

from unmiss.errors import InputError
from unmiss.structure.applicability import ApplicabilityDetector
from unmiss.structure.base import Detection, DetectionOptions, Detector, Structure
from unmiss.structure.calendar import CalendarDetector
from unmiss.structure.censoring.detector import CensoringDetector
from unmiss.structure.circular import CircularDetector
from unmiss.structure.columns import ColumnDetector
from unmiss.structure.coordinates import CoordinateDetector
from unmiss.structure.panel.detector import PanelDetector
from unmiss.structure.rules.detector import RuleDetector
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.structure.transforms.detector import TransformDetector
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.schema import Schema
from unmiss.table.settings import AUTO, ColumnSettings, ResolvedSettings
from unmiss.table.table import Table

_PANEL_DETECTOR = PanelDetector()
DETECTORS: Sequence[Detector] = (
    ColumnDetector(),
    CensoringDetector(ColumnDetector()),
    ApplicabilityDetector(),
    CalendarDetector(),
    CoordinateDetector(),
    _PANEL_DETECTOR,
    CircularDetector(),
    RuleDetector(),
    TransformDetector(),
)


def detect_structures(data: Any, options: DetectionOptions | None = None) -> Detection:
    """Infer the schema and the rules of a frame."""
    frame, options = wrap_frame(data), options or DetectionOptions()
    if frame.n_rows == 0 or not frame.names:
        dimension = "sample(s)" if frame.n_rows == 0 else "feature(s)"
        shape = (frame.n_rows, len(frame.names))
        raise InputError(f"The table is empty: 0 {dimension} (shape={shape}) while a minimum of 1 is required.")
    table = Table(frame, Schema([], [], frame.has_names), frame_indices=[], cells=[])
    return _run_detectors(DETECTORS, Detection(table, options, ResolvedSettings.resolve(frame, options.settings)))


def reject_panel(detection: Detection) -> Detection:
    """Return the structure with independent rows. Only the detectors that depend on the panel run again."""
    later_detectors = DETECTORS[DETECTORS.index(_PANEL_DETECTOR) + 1 :]
    return _run_detectors(later_detectors, Detection(detection.base_table, detection.options, detection.settings))


def detect_panel(table: Table, *, needs_row_order: bool = False) -> Table:
    """Return a table that was detected with independent rows, with the panel that a search finds, if any."""
    options = DetectionOptions(ColumnSettings(group=AUTO, time=AUTO), needs_row_order=needs_row_order)
    detection = Detection(table, options, ResolvedSettings.resolve(table.frame, options.settings))
    return _run_detectors([_PANEL_DETECTOR], detection).table


def list_structures(schema: Schema, rules: RuleSet) -> list[Structure]:
    """Return every decision that `schema` and `rules` record."""
    return [structure for detector in DETECTORS for structure in detector.describe(schema, rules)]


def _run_detectors(detectors: Sequence[Detector], detection: Detection) -> Detection:
    for detector in detectors:
        detector.detect(detection)
    return detection
