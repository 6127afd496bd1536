"""The two neural baselines of the IMLP paper, with its layer sizes but with learning rates that converge."""

from collections.abc import Sequence
from typing import Any, ClassVar

import unmiss.models.imlp.model  # noqa: F401  Registers the stored classes, without loading JAX.
from unmiss.checks import count_or_none, layer_sizes, number
from unmiss.impute.base import BaseImputer
from unmiss.models.problem import Learned, Problem
from unmiss.parameters import keyword_parameters
lazy from unmiss.models.imlp.training import IMLPSettings, learn_untested
lazy from unmiss.models.neural.training import schedule_for


@keyword_parameters
class _NetworkBaseline(BaseImputer):
    _descent: ClassVar[dict[str, Any]]  # Keyword arguments of `schedule_for`.
    _plan: ClassVar[dict[str, Any]]  # Keyword arguments of `IMLPSettings`.

    hidden: Sequence[int] = (32, 32, 32)
    epochs: int | None = None
    learning_rate: float | None = None

    def _learn(self, problem: Problem) -> Learned:
        schedule_options: dict[str, Any] = self._descent | {"epochs": count_or_none("epochs", self.epochs)}
        if self.learning_rate is not None:
            schedule_options["learning_rate"] = number("learning_rate", self.learning_rate, positive=True)
        schedule = schedule_for(len(problem.x), **schedule_options)
        settings = IMLPSettings(layer_sizes("hidden", self.hidden), schedule, **self._plan)
        return learn_untested(problem, settings)


class MLPImputer(_NetworkBaseline):
    """A network per missing pattern, trained on the complete rows by plain gradient descent.

    The 32 commonest patterns get their own network, and one shared network serves the rest. With fewer than ten
    complete rows it learns from the observed cells of all rows.

    Parameters
    ----------
    hidden : sizes of the hidden layers
    epochs : int, optional
        None sizes them to the table.
    learning_rate : float, optional
        None is 0.3.
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.baselines.MLPImputer(epochs=20).fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    _descent: ClassVar = {"optimizer": "momentum", "momentum": 0.0, "learning_rate": 0.3, "patience": 5}
    _plan: ClassVar = {"prefill": None, "max_patterns": 32}


class AutoencoderImputer(_NetworkBaseline):
    """A denoising autoencoder: gaps start at the mode or mean, and take their values from the rebuilt row.

    Parameters
    ----------
    hidden : sizes of the hidden layers
    epochs : int, optional
        None sizes them to the table.
    learning_rate : float, optional
        None is 0.003, for Adam.
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.baselines.AutoencoderImputer(epochs=20).fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    _descent: ClassVar = {"optimizer": "adam", "learning_rate": 0.003, "patience": 10}
    _plan: ClassVar = {"prefill": "mode", "max_patterns": 0, "autoencoder": True}
