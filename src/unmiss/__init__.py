"""See the gaps in a table, fill them, know how far to trust the result, and find the columns that matter."""

lazy from importlib import metadata

from unmiss import forks  # noqa: F401  Its hook must be registered before the process forks.
from unmiss.errors import DriftWarning, InputError, UnfilledWarning

# Names load on first use: scikit-learn and JAX each take about a second to import.
lazy import unmiss.baselines as baselines
lazy import unmiss.example as example
lazy import unmiss.files as files
lazy from unmiss.evaluate.ampute.api import ampute
lazy from unmiss.evaluate.compare.api import compare
lazy from unmiss.evaluate.describe.api import describe
lazy from unmiss.impute.base import load
lazy from unmiss.impute.default import Imputer, fill
lazy from unmiss.impute.firefly import FireflyImputer
lazy from unmiss.impute.imlp import IMLPImputer
lazy from unmiss.inference.analysis import analyze
lazy from unmiss.inference.multiple import multiply_impute
lazy from unmiss.inference.pooling import pool, pool_test
lazy from unmiss.inference.table_one import summarize
lazy from unmiss.screen.selector import GroupScreener

__all__ = ["DriftWarning", "InputError", "UnfilledWarning", "baselines", "example", "files"]
__all__ += ["FireflyImputer", "GroupScreener", "IMLPImputer", "Imputer", "load"]
__all__ += ["ampute", "analyze", "compare", "describe", "fill", "multiply_impute", "pool", "pool_test", "summarize"]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return metadata.version("unmiss")
    raise AttributeError(f"module 'unmiss' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
