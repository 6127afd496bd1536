"""Classical imputers to measure others against. They keep the promises of `unmiss.Imputer`."""

from unmiss.impute.baselines.neighbors import HotDeckImputer, KNNImputer
from unmiss.impute.baselines.networks import AutoencoderImputer, MLPImputer
from unmiss.impute.baselines.series import CarryForwardImputer, InterpolateImputer
from unmiss.impute.baselines.simple import ModeImputer, RandomImputer
from unmiss.impute.baselines.trees import ForestImputer, TreeImputer

__all__ = [
    "AutoencoderImputer",
    "CarryForwardImputer",
    "ForestImputer",
    "HotDeckImputer",
    "InterpolateImputer",
    "KNNImputer",
    "MLPImputer",
    "ModeImputer",
    "RandomImputer",
    "TreeImputer",
]
