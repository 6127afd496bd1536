"""The options of `analyze` that concern the analysis model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast, get_args

from unmiss.checks import option
from unmiss.errors import InputError
from unmiss.impute.uncertainty import check_level
from unmiss.inference.families import FAMILIES
from unmiss.inference.regression.mmrm_draws import Strategy


@dataclass(frozen=True)
class ModelOptions:
    """`analyze` documents the fields."""

    formula: str
    family: str = "auto"
    level: float = 0.95
    add_visits: bool = True
    robust: bool = False
    reference: Mapping[Any, Any] | None = None
    strategy: str | None = None

    def __post_init__(self) -> None:
        check_level(self.level)
        option("family", self.family, ("auto", *FAMILIES))
        if self.strategy is not None:
            option("strategy", self.strategy, get_args(Strategy))
        if self.robust not in (True, False):
            raise InputError(f"robust must be True or False, not {self.robust!r}.")
        if self.reference is None:
            if self.strategy not in (None, "mar"):
                raise InputError(
                    f"The strategy {self.strategy} needs the reference arm, as in "
                    'reference={"arm": "placebo"} (--reference arm=placebo).'
                )
        elif not isinstance(self.reference, Mapping) or len(self.reference) != 1:
            raise InputError(
                f'reference must map one column to its level, as in {{"arm": "placebo"}}, not be {self.reference!r}.'
            )
        elif not self.is_mmrm:
            raise InputError(f"Reference-based imputation needs the family mmrm, not {self.family}.")

    @property
    def is_mmrm(self) -> bool:
        return self.family == "mmrm" or (self.family == "auto" and self.reference is not None)

    def get_strategy(self) -> Strategy:
        return cast(Strategy, self.strategy or ("jump_to_reference" if self.reference else "mar"))
