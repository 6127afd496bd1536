"""The choices that a screening takes, checked before any work is done."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from unmiss.checks import count_or_none
from unmiss.errors import InputError, unknown

METHODS = ("default", "gimcsis", "imcsis", "summed")
RATIO = "ratio"


@dataclass(frozen=True)
class Settings:
    """`GroupScreener` describes each field."""

    groups: Any = None
    method: str = "default"
    top: int | str | None = None
    fdr: float | None = None
    slices: int | None = None
    covariates: Any = None
    reference: Any = None
    presence: bool = True
    drivers: Any = None
    driver_candidates: Any = None
    column_settings: Any = None  # `Roles`, whose module would load NumPy for --help
    n_jobs: int | None = None
    verbose: bool | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise unknown("screening method", self.method, METHODS)
        if self.top != RATIO:
            count_or_none("top", self.top)
        count_or_none("slices", self.slices, least=2)
        if self.drivers is not None and self.driver_candidates is not None:
            raise InputError("Naming the drivers skips the search among candidates. Give only one of the two.")
        if not isinstance(self.presence, bool):
            raise InputError(f"presence must be True or False, not {self.presence!r}.")
        if self.fdr is None:
            return
        if not isinstance(self.fdr, Real) or not 0 < float(self.fdr) < 1:
            raise InputError(f"fdr must be a share between 0 and 1, such as 0.05, not {self.fdr!r}.")
        if self.top is not None:
            raise InputError("top and fdr are two ways to choose what is kept. Give only one of them.")
        if self.method != "default":
            raise InputError(f"The method {self.method!r} has no p-values for fdr. Use top, or the default method.")
