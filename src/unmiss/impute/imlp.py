"""IMLP: a small network for each missing pattern."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import unmiss.models.imlp.model  # noqa: F401  Registers the stored classes, without loading JAX.
from unmiss.checks import count, count_or_none, layer_sizes, number, option
from unmiss.impute.base import BaseImputer
from unmiss.models.problem import Learned, MethodSpec, Problem
from unmiss.parameters import keyword_parameters
lazy from unmiss.models.imlp.training import IMLPSettings, learn
lazy from unmiss.models.neural.training import schedule_for


@keyword_parameters
class IMLPImputer(BaseImputer):
    """Fill a mostly categorical table with a network for each set of columns that its rows lack.

    One shared network learns to predict hidden cells from the rest. The commonest patterns then get their own
    networks, trained together as one stack. The shared network fills all other rows, patterns first met at
    `transform` among them. `paper` gives the published settings.

    Parameters
    ----------
    hidden : sizes of the hidden layers
    max_patterns : int
        How many of the commonest patterns get a network of their own.
    warm_start : bool
        Start each pattern's network from the shared one and tune it briefly, instead of training it afresh.
    prefill : "mask", "mode", "random" or None
        What an incomplete training row shows in its gaps: that they are gaps, the mode (the mean, for numbers) or a
        random observed value. None trains on complete rows alone, if there are ten or more.
    prefill_targets : bool
        Learn to predict prefilled values too, though they are false labels.
    bins : int, optional
        Cut numbers into this many bins and treat them as labels. None predicts them as numbers.
    optimizer : "adam", "sgd" or "momentum"
        "sgd" is Keras' `v = momentum v + g; w -= learning_rate v`. "momentum" adds `(1 - momentum) g` instead, as the
        paper prints it. Adam's rate falls along a cosine.
    learning_rate, momentum, weight_decay : float
    dropout : float
        The share of the shared network's hidden units that each step drops.
    epochs, batch_size : int, optional
        None sizes them to the table.
    patience : int, optional
        Stop after this many epochs without gain on a tenth of the rows; an epoch then has at least 16 batches.
        None trains on every row to the end.
    fallback : bool
        Give a column its mode or mean if the networks did worse than that on held-out rows.
    {shared}

    References
    ----------
    "Discrete Missing Data Imputation Using Multilayer Perceptron and Momentum Gradient Descent", Sensors 22(15),
    5645, 2022.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> imputer = unmiss.IMLPImputer(hidden=(16,), epochs=10, learning_rate=0.05)
    >>> imputer.fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    hidden: Sequence[int] = (128, 128)
    max_patterns: int = 16
    warm_start: bool = True
    prefill: Literal["mask", "mode", "random"] | None = "mask"
    prefill_targets: bool = False
    bins: int | None = None
    optimizer: Literal["adam", "sgd", "momentum"] = "adam"
    learning_rate: float = 0.003
    momentum: float = 0.9
    weight_decay: float = 0.1
    dropout: float = 0.25
    epochs: int | None = None
    batch_size: int | None = None
    patience: int | None = 25
    fallback: bool = True

    @classmethod
    def paper(cls, mechanism: Literal["mcar", "mar", "mnar", "nmar"] = "mar", **changes: Any) -> Self:
        """The published settings, which prefill at random if the gaps are "mcar" and otherwise with the mode.

        Parameters
        ----------
        mechanism : "mcar", "mar", "mnar" or "nmar"
            How the gaps arose.
        **changes
            Parameters to set otherwise.

        Returns
        -------
        IMLPImputer

        Examples
        --------
        >>> import unmiss
        >>> unmiss.IMLPImputer.paper(epochs=10).hidden
        (32, 32, 32)
        """
        mechanism = option("mechanism", mechanism, ["mcar", "mar", "mnar", "nmar"])
        published_parameters: dict[str, Any] = {
            "hidden": (32, 32, 32),
            "max_patterns": 512,
            "warm_start": False,
            "prefill": "random" if mechanism == "mcar" else "mode",
            "prefill_targets": False,
            "bins": 5,
            "optimizer": "sgd",
            "learning_rate": 0.001,
            "momentum": 0.9,
            "weight_decay": 0.0,
            "dropout": 0.0,
            "epochs": 1000,
            "batch_size": 256,
            "patience": None,
            "fallback": False,
            "rules": False,
        }
        return cls(**published_parameters | changes)

    def _get_method_spec(self) -> MethodSpec:
        is_published_method = not (self.fallback or self.rules)
        return MethodSpec(
            self._learn,
            returns_held_out=True,
            falls_back_to_baseline=bool(self.fallback),
            rescales=not is_published_method,
            finds_rules=True,
        )

    def _learn(self, problem: Problem) -> Learned:
        schedule = schedule_for(
            len(problem.x),
            optimizer=option("optimizer", self.optimizer, ["adam", "sgd", "momentum"]),
            learning_rate=number("learning_rate", self.learning_rate, positive=True),
            momentum=number("momentum", self.momentum, below=1),
            weight_decay=number("weight_decay", self.weight_decay),
            epochs=count_or_none("epochs", self.epochs),
            batch_size=count_or_none("batch_size", self.batch_size),
            patience=count_or_none("patience", self.patience),
        )
        settings = IMLPSettings(
            layer_sizes("hidden", self.hidden),
            schedule,
            prefill=option("prefill", self.prefill, ["mask", "mode", "random", None]),
            max_patterns=count("max_patterns", self.max_patterns, least=0),
            prefill_targets=bool(self.prefill_targets),
            warm_start=bool(self.warm_start),
            dropout=number("dropout", self.dropout, below=1),
            bins=count_or_none("bins", self.bins, least=2),
        )
        return learn(problem, settings)
