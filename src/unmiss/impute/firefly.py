"""A deep autoencoder, and a firefly search for the missing values that minimize its reconstruction error."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from unmiss.checks import count, count_or_none, layer_sizes, number, option
from unmiss.impute.base import BaseImputer
from unmiss.models.firefly.autoencoder import Training
from unmiss.models.firefly.model import learn, search_progress
from unmiss.models.firefly.search import Swarm
from unmiss.models.neural.training import schedule_for
from unmiss.models.problem import Learned, MethodSpec, Problem
from unmiss.parameters import keyword_parameters
from unmiss.progress import progress_bar
from unmiss.table.table import Table


@keyword_parameters
class FireflyImputer(BaseImputer):
    """Fill a wide table with the values that let an autoencoder rebuild each row best.

    Columns are scaled to [0, 1]. Restricted Boltzmann machines pretrain the layers, which are unrolled and fine-tuned
    on the observed cells. For each row a swarm of fireflies then searches the gaps. `paper` gives the published
    settings.

    Parameters
    ----------
    hidden : sizes of the encoder's layers, optional
        The decoder mirrors them. None sizes them to the table.
    pretrain_epochs : int
        Epochs of contrastive divergence for each layer; 0 starts from random weights.
    optimizer : "adam" or "scg"
        "scg" is scaled conjugate gradient: a step an epoch over all rows, with no rate, batches or early stopping.
    learning_rate : float
        Adam's highest rate, which falls along a cosine.
    epochs, batch_size : int, optional
        None sizes them to the table.
    patience : int, optional
        Stop after this many epochs without gain on held-out rows; an epoch then has at least 16 batches. None trains
        on every row to the end.
    corruption : float
        Hide up to this share of each training row from the network, so that it learns to restore and not to copy.
    fireflies : int, optional
        The size of a row's swarm. None is one for each gap, and at least 8.
    iterations : int
        Generations of the search.
    passes : int
        Start the swarm around the result of this many reconstructions. 0 scatters it over [0, 1].
    alpha, alpha_decay : float
        The standard deviation of the random step, and the factor by which it has fallen at the last generation.
    beta, gamma : float
        Attraction at distance r is `beta + (1 - beta) exp(-gamma r^2)`. A `gamma` of None is 1 / gaps.
    elitist : bool
        The brightest firefly stays where it is. Otherwise it takes a random step like the others.
    tolerance : float, optional
        Stop a row's search once its root mean squared reconstruction error is this low.
    max_evaluations : int, optional
        The most evaluations of the network that one row's swarm may spend.
    fallback : bool
        Give a column its mean or mode if the search did worse than that on held-out rows.
    {shared}

    References
    ----------
    Leke and Marwala, "Missing Data Estimation in High-Dimensional Datasets: A Swarm Intelligence-Deep Neural Network
    Approach", 2016.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> imputer = unmiss.FireflyImputer(hidden=(16,), pretrain_epochs=0, epochs=20, learning_rate=0.05)
    >>> imputer.fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    hidden: Sequence[int] | None = None
    pretrain_epochs: int = 2
    optimizer: Literal["adam", "scg"] = "adam"
    learning_rate: float = 0.005
    epochs: int | None = None
    batch_size: int | None = None
    patience: int | None = 20
    corruption: float = 0.3
    fireflies: int | None = 8
    iterations: int = 10
    passes: int = 2
    alpha: float = 0.03
    alpha_decay: float = 0.1
    beta: float = 0.2
    gamma: float | None = None
    elitist: bool = True
    tolerance: float | None = None
    max_evaluations: int | None = None
    fallback: bool = True

    @classmethod
    def paper(cls, network: Literal["deep", "shallow"] = "deep", **changes: Any) -> Self:
        """The published settings, for the "deep" network or for the "shallow" one that it is compared with.

        Parameters
        ----------
        network : "deep" or "shallow"
        **changes
            Parameters to set otherwise.

        Returns
        -------
        FireflyImputer

        Examples
        --------
        >>> import unmiss
        >>> unmiss.FireflyImputer.paper(epochs=10).hidden
        (1000, 500, 250, 30)
        """
        published_parameters: dict[str, Any] = {
            "hidden": (1000, 500, 250, 30),
            "pretrain_epochs": 50,
            "learning_rate": 0.001,
            "epochs": 1000,
            "batch_size": 100,
            "patience": None,
            "corruption": 0.0,
            "fireflies": None,
            "iterations": 1000,
            "passes": 0,
            "alpha": 0.25,
            "alpha_decay": 1e-4,
            "beta": 0.2,
            "gamma": 1.0,
            "elitist": False,
            "fallback": False,
            "rules": False,
        }
        if option("network", network, ["deep", "shallow"]) == "shallow":
            published_parameters |= {"hidden": (400,), "pretrain_epochs": 0, "optimizer": "scg"}
        return cls(**published_parameters | changes)

    def _fill(self, table: Table) -> Any:
        with progress_bar(self.verbose) as progress:
            token = search_progress.set(progress)
            try:
                return super()._fill(table)
            finally:
                search_progress.reset(token)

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
        return learn(problem, self._build_training_settings(len(problem.x)), self._build_swarm_settings())

    def _build_training_settings(self, row_count: int) -> Training:
        """Validate the autoencoder's parameters, and return its training settings for `row_count` rows."""
        schedule = schedule_for(
            row_count,
            optimizer="adam",
            learning_rate=number("learning_rate", self.learning_rate, positive=True),
            epochs=count_or_none("epochs", self.epochs),
            batch_size=count_or_none("batch_size", self.batch_size),
            patience=count_or_none("patience", self.patience),
        )
        return Training(
            None if self.hidden is None else layer_sizes("hidden", self.hidden),
            count("pretrain_epochs", self.pretrain_epochs, least=0),
            schedule,
            conjugate=option("optimizer", self.optimizer, ["adam", "scg"]) == "scg",
            corruption=number("corruption", self.corruption, below=1),
        )

    def _build_swarm_settings(self) -> Swarm:
        """Validate the firefly search's parameters, and return its settings."""
        return Swarm(
            fireflies=count_or_none("fireflies", self.fireflies),
            iterations=count("iterations", self.iterations),
            alpha=number("alpha", self.alpha),
            alpha_decay=number("alpha_decay", self.alpha_decay, positive=True, most=1),
            beta=number("beta", self.beta, most=1),
            gamma=None if self.gamma is None else number("gamma", self.gamma),
            passes=count("passes", self.passes, least=0),
            tolerance=None if self.tolerance is None else number("tolerance", self.tolerance),
            max_evaluations=count_or_none("max_evaluations", self.max_evaluations),
            elitist=bool(self.elitist),
        )
