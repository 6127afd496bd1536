"""What `describe` found, as plain data for its result and its page."""

from dataclasses import dataclass

from unmiss.evaluate.describe.dependence import Predictor, Together
from unmiss.evaluate.describe.mcar_test import LittleTest
from unmiss.evaluate.describe.scan import Scan


@dataclass(frozen=True)
class Findings:
    """`n_tested` counts the columns for whose gaps a predictor was sought. `notes` are on how the table was read."""

    scan: Scan
    predictors: list[Predictor]
    n_tested: int
    together: Together
    little: LittleTest | None
    notes: tuple[str, ...] = ()
