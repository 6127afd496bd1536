"""Search for one regression's terms and scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.count_posterior import CountPosterior
from unmiss.models.draws.gibbs import rescaled
from unmiss.models.draws.linalg import invert_cholesky
from unmiss.models.draws.logit_posteriors import LogisticPosterior, OrdinalPosterior, compute_log_likelihoods
from unmiss.models.draws.normal_posterior import TRANSFORM_COST
from unmiss.models.draws.shrinkage import Shrinkage
from unmiss.models.draws.variables import UNTRANSFORMED, Basis, Transform, Variable, design_of
from unmiss.models.draws.variance_selection import select_variance_terms

MAX_TERM_COUNT = 100
_ROWS_PER_TERM = 4
_ROWS_PER_SPARE_TERM = 20
_ROWS_PER_DESIGN_TERM = 12
_MOST_GRANTED, _MOST_SPARE, _MOST_EXTRA_TERMS = 28, 12, 8
_SCREENED_PRODUCTS, _SCREENED_CURVES = 20, 5
_SPARE_PRICE = 4.0
_PARAMETER_COST = 1.25  # in log likelihood
_RIVAL_SCALES, _RIVAL_MARGIN = 4, 6.0
_FARTHEST = 30.0  # A curve's mean square in the gaps, over that where the column is observed.

Term = tuple[int, ...]


@dataclass(frozen=True)
class Regression:
    """A normal one draws its scale among `transforms`. An `ordinal` one shares its slopes among the bins.

    `variance_indices` are those of the terms that the log deviation depends on, the constant included.
    """

    terms: Sequence[Term]
    transforms: Sequence[Transform] = (UNTRANSFORMED,)
    ordinal: bool = False
    shrinkage: Shrinkage = field(default_factory=Shrinkage)
    variance_indices: Sequence[int] = ()


@dataclass(frozen=True)
class Candidates:
    """What column `j`'s regression must have, and its other `parents`, the most relevant first."""

    j: int
    parents: Sequence[int]
    required: Sequence[Term] = ()
    wanted: Sequence[Term] = ()  # as far as there is room
    transforms: Sequence[Transform] | None = None
    durations: Array | None = None
    design_variables: Sequence[int] = ()  # complete parents of two levels, such as a treatment
    tests_variance: bool = False
    needs_raw_mean: bool = False  # The analysis regresses the column on its own scale.
    completeness: float = 1.0  # the chance that two of its parents are both observed


@dataclass(frozen=True)
class TermSearch:
    """Completed rows to choose by. `n_groups` limits the terms that are constant within groups.

    A formula says which weak terms the analysis needs, so no others are kept: each would add noise.
    """

    basis: Basis
    x: Array
    n_groups: int = 0
    has_formula: bool = False
    searches: bool = True  # for curves and products

    @cached_property
    def _expanded(self) -> tuple[Array, Array]:
        return self.basis.of(self.x)

    def design(self, terms: Sequence[Term], rows: Array) -> Array:
        return design_of(self._expanded[1], terms, rows)

    def gain(self, candidates: Candidates, rows: Array) -> float:
        """Twice the log likelihood that curves, products and a scale add to a straight line, less their cost."""
        variable = self.basis.variables[candidates.j]
        gain = self.select_terms(candidates, variable, rows, generous=False)[1]
        if variable.is_two_part and len(amount_rows := rows[self.get_bins(candidates.j, rows) > 0]):
            gain += self.select_terms(candidates, variable.get_amount(), amount_rows, generous=False)[1]
        return gain

    def get_bins(self, j: int, rows: Array) -> Array:
        return np.asarray(self._expanded[0][rows, j])

    def list_exempt_terms(self, candidates: Candidates) -> list[Term]:
        """Return the terms that are neither dropped nor shrunk."""
        max_count = max(1, len(self.basis.variables[candidates.j].observed) // _ROWS_PER_DESIGN_TERM)
        dimensions = [d for k in candidates.design_variables[:max_count] for d in self.basis.dimensions(k)]
        return [self.basis.term(), *candidates.required, *candidates.wanted, *map(self.basis.term, dimensions)]

    def select_terms(
        self, candidates: Candidates, variable: Variable, rows: Array, generous: bool, observed: Array | None = None
    ) -> tuple[Regression, float, int]:
        """Also the gain, and how many of the terms are there whatever the data say."""
        j, n = candidates.j, len(rows)
        known = len(variable.observed)
        room = min(MAX_TERM_COUNT, max(2, known // _ROWS_PER_TERM))
        base = self.list_linear_terms(candidates, room, observed)
        design = self.design(base, rows)
        is_normal = not (variable.bins or variable.counted)
        transforms = list(candidates.transforms or variable.transforms) if is_normal else [UNTRANSFORMED]
        plain, weights, fit = self.x[rows, j], np.ones(n), None
        if variable.counted:
            counts, durations = variable.counts(plain), candidates.durations
            posterior = CountPosterior.fit(design, counts, None if durations is None else durations[rows])
            scores, weights = posterior.compute_scores(design, counts)
            weights, evidence = np.sqrt(weights + 1e-4), np.zeros(1)
            responses, known = (scores / weights)[None], min(known, 2 * int(counts.sum() + 1) * known // n)
            fit = posterior.compute_mode_log_likelihood(design, counts)
        elif variable.bins:
            paths, bins = variable.tree[:, :1].copy(), self.get_bins(j, rows)
            sides, logits = paths[bins], np.clip(design @ LogisticPosterior.fit(design, paths, bins).modes.T, -8, 8)
            chances = 1 / (1 + np.exp(-logits[:, 0]))
            weights, evidence = np.sqrt(chances * (1 - chances)), np.zeros(1)
            responses = (((sides[:, 0] > 0) - chances) / weights)[None]
            known = min(known, 4 * int(np.minimum(chances, 1 - chances).sum() + 1) * known // n)
            fit = float(compute_log_likelihoods(logits, sides)[0]) if variable.bins == 2 else None
        else:
            responses, evidence = rescaled(plain, np.array(transforms))
            evidence -= [TRANSFORM_COST * (own != UNTRANSFORMED) for own in transforms]
        # Only regressions on untransformed predictors have the same likelihood in every order of the chain.
        straight = compute_residuals(self.design(self.basis.untransform(base), rows), plain[None])[0]
        # Its true likelihood tells whether a discrete column is a cause or an outcome.
        gain = 0.0 if fit is None else n * np.log(straight @ straight + 1e-9) + 2 * fit
        if variable.is_two_part and is_normal:  # The gain of its first part counts a straight line's for both.
            gain = -n * np.log(straight @ straight + 1e-9)
        design = design * weights[:, None]
        residuals = compute_residuals(design, responses)
        leading = int(np.argmax(evidence - n / 2 * np.log(np.sum(residuals**2, axis=1) + 1e-9)))

        sparing = self.has_formula or not generous or (variable.nominal and variable.bins > 2)
        spare = 0 if sparing else min(int(known * candidates.completeness) // _ROWS_PER_SPARE_TERM, _MOST_GRANTED)
        extras, granted, tested = self._screen(base, rows, residuals[leading] * weights, spare)
        added = compute_residuals(design, self.design(extras, rows).T * weights)
        joint = np.vstack([added, residuals])
        crossed, price = joint @ joint.T, 4 + 2 * np.log(tested + 1)
        bargain = max(_SPARE_PRICE, 2 + 2 * np.log(tested / max(spare, 1) + 1))
        price = price if generous else max(_SPARE_PRICE, price - 4)  # Every order has the same chance finds.
        prices = [0.0] * granted + [bargain] * min(spare - granted, _MOST_SPARE) + [price] * _MOST_EXTRA_TERMS
        results = []
        for scale in {0, leading}:
            chosen, squares = _select_forward(
                crossed, len(extras), scale, n, prices[: max(0, room - len(base))], granted
            )
            if not is_normal:
                fits = np.array([crossed[-1, -1] - squares[0]]) * n / max(crossed[-1, -1], n)
            else:
                fits = n * np.log((straight @ straight + 1e-9) / squares) + 2 * evidence
            results.append((fits.max() - sum(max(own, 1) for own in prices[: len(chosen)]), chosen, fits))
        best, chosen, fits = max(results, key=lambda result: result[0])
        if is_normal and not generous:  # Otherwise unequal variances could only be told by regressing their cause.
            is_slope = np.arange(len(base)) > 0
            best = max(best, 2 * select_variance_terms(design, straight, is_slope, is_slope)[1] - 2 * TRANSFORM_COST)
        rivals = [transforms[k] for k in np.argsort(-fits)[:_RIVAL_SCALES] if fits[k] >= fits.max() - 2 * _RIVAL_MARGIN]
        return Regression([*base, *(extras[k] for k in chosen)], rivals), gain + float(best), len(base)

    def list_linear_terms(self, candidates: Candidates, room: int, observed: Array | None) -> list[Term]:
        basis, variables = self.basis, self.basis.variables
        terms = dict.fromkeys([basis.term(), *candidates.required])
        mains = (basis.term(d) for k in candidates.parents for d in self._main_dimensions(candidates.j, k, observed))
        of_groups = 0 if variables[candidates.j].of_group else sum(map(self._is_of_group, terms))
        for term in (*self.list_exempt_terms(candidates), *mains):
            if len(terms) > room:
                break
            if term not in terms:
                shared = self.n_groups and not variables[candidates.j].of_group and self._is_of_group(term)
                if not shared or (of_groups := of_groups + 1) <= max(3, self.n_groups // _ROWS_PER_TERM):
                    terms[term] = None
        return list(terms)

    def _is_of_group(self, term: Term) -> bool:
        return all(k < 0 or self.basis.variables[k].of_group for k in self.basis.owners[list(term)])

    def _main_dimensions(self, j: int, k: int, observed: Array | None) -> list[int]:
        """A level in which column `j` is never observed is taken for the most ordinary one, and has no term."""
        parent = self.basis.variables[k]
        if observed is None or parent.numbers or parent.bins < 3:
            return self.basis.dimensions(k)
        own, values = self.get_bins(k, observed), self.x[observed, j]
        if (counts := np.bincount(own, minlength=parent.bins)).all() or not len(own):
            return self.basis.dimensions(k)
        distances = np.abs(np.bincount(own, values - values.mean(), parent.bins)) + np.sqrt(counts) * values.std()
        seen = np.flatnonzero(counts)
        return (self.basis.starts[k] + np.delete(seen, np.argmin(distances[seen] / counts[seen]))).tolist()

    def _screen(self, base: Sequence[Term], rows: Array, residuals: Array, spare: int) -> tuple[list[Term], int, int]:
        """Products and curves worth a closer look, by a score test of every pair of dimensions.

        Also how many products, from the first, are granted, and how many were tested. Where the rows can afford them
        all, all go in: one left out for weak evidence would be drawn toward zero.
        """
        basis, variables = self.basis, self.basis.variables
        mains = [term[0] for term in base[1:] if term[1] == basis.one]
        mains = [d for d in mains if variables[basis.owners[d]].role in ("column", "previous")]
        parents = list(dict.fromkeys(basis.owners[mains].tolist()))
        if not parents or not self.searches:
            return [], 0, 0
        levels = [basis.starts[k] for k in parents if variables[k].bins > 2 and not variables[k].numbers]
        dimensions = np.array([*mains, *(d for d in levels if d not in mains)])
        owners = basis.owners[dimensions]
        centred = self._expanded[1][np.ix_(rows, dimensions)]
        centred -= centred.mean(axis=0)
        scored = centred * (residuals / (residuals.std() + 1e-12)).astype(np.float32)[:, None]
        scores = (scored.T @ centred) ** 2 / ((scored**2).T @ centred**2 + 1e-9)
        allowed = owners[:, None] != owners
        if self.n_groups < 10 * len(base):
            of_group = np.array([variables[k].of_group for k in owners])
            allowed &= ~(np.outer(of_group, of_group) & (len(rows) > self.n_groups))
        first, second = np.nonzero(np.triu(allowed))
        is_label, is_binary = np.array([(not variables[k].numbers, variables[k].bins == 2) for k in owners]).T
        # Failing that, those of a treatment, as it may be, or of subgroups.
        sets = [True, is_binary[first] | is_binary[second], is_label[first] & is_label[second]]
        affordable = (own for chosen in sets if len(own := np.flatnonzero(chosen & (second < len(mains)))) <= spare)
        pairs = next(affordable, first[:0]), np.argsort(-scores[first, second], kind="stable")[:_SCREENED_PRODUCTS]
        granted, screened = (
            [
                term
                for a, b in dimensions[np.array([first[own], second[own]])].T.tolist()
                if (term := basis.term(a, b)) not in base
            ]
            for own in pairs
        )
        numbers = [at for at, k in enumerate(owners) if variables[k].numbers > 1]
        bent = sorted(numbers, key=lambda at: -scores[at, at])[:_SCREENED_CURVES]
        curved = dict.fromkeys(owners[[*numbers[:_SCREENED_CURVES], *bent]].tolist())
        curves = [basis.term(d) for k in curved for d in range(basis.starts[k], basis.starts[k + 1])]
        extras = dict.fromkeys([*granted, *screened, *(term for term in curves if term not in base)])
        return list(extras), len(granted), len(first) + len(curves)

    def drop_unsupported_terms(self, terms: Sequence[Term], straight: int, observed: Array, gaps: Array) -> list[Term]:
        """The terms that differ from earlier ones where the column is observed, less curves that would run wild."""
        inside, outside = (self.design(terms, rows).astype(float) for rows in (observed, gaps))
        crossed, beyond = inside.T @ inside, outside.T @ outside
        least, kept = 1e-9 * crossed.diagonal() + 1e-12, []
        for t, term in enumerate(terms):
            wild = t >= straight and beyond[t, t] * len(inside) > _FARTHEST * crossed[t, t] * max(len(outside), 1)
            if not t or (crossed[t, t] > least[t] and not wild):
                kept.append(term)
                slopes = crossed[t] / max(crossed[t, t], 1e-12)
                shared = np.outer(slopes, beyond[t] - slopes * beyond[t, t] / 2)
                crossed, beyond = crossed - np.outer(slopes, crossed[t]), beyond - shared - shared.T
        return kept

    def is_ordinal(self, j: int, terms: Sequence[Term], rows: Array) -> bool:
        """Whether slopes of their own for each split would gain less than they cost."""
        variable, design, bins = self.basis.variables[j], self.design(terms, rows), self.get_bins(j, rows)
        ordinal, free = _fits_of_bins(variable, design, bins)
        return ordinal >= free

    def suits(self, counted: Variable, candidates: Candidates, rows: Array) -> bool:
        """Whether a column is nearly as likely as a count, straight in its parents, as it is in its present form."""
        variable, plain = self.basis.variables[candidates.j], self.x[rows, candidates.j]
        design = self.design(
            self.list_linear_terms(candidates, min(MAX_TERM_COUNT, len(rows) // _ROWS_PER_TERM), None), rows
        )
        counts, unit = counted.counts(plain), (counted.counted or (0, 1))[1]
        if variable.bins:
            bins, often = self.get_bins(candidates.j, rows), np.unique(counts, return_counts=True)[1]
            sizes = np.bincount(bins)[np.unique(bins)]
            within = often @ np.log(often) - sizes @ np.log(sizes) - _PARAMETER_COST * (len(often) - 1)
            present = max(_fits_of_bins(variable, design, bins)) + within
        else:
            responses, slopes = rescaled(plain, np.array([UNTRANSFORMED, variable.logarithm]))
            variances = np.mean(compute_residuals(design, responses) ** 2, axis=1) + 1e-12
            present = min(0, np.max(slopes - len(rows) / 2 * (1 + np.log(2 * np.pi * variances / unit**2))))
        posterior = CountPosterior.fit(design, counts)
        return bool(posterior.compute_mode_log_likelihood(design, counts) > present - TRANSFORM_COST)


def _fits_of_bins(variable: Variable, design: Array, bins: Array) -> tuple[float, float]:
    """The log likelihood with shared slopes, and with free ones less their cost."""
    fits = []
    for family, paths in (OrdinalPosterior, variable.ladder), (LogisticPosterior, variable.tree):
        coefficients, weights = family.fit(design, paths, bins).get_mode()
        weights = np.broadcast_to(weights, variable.bins)
        fits.append(float(compute_log_likelihoods(design @ coefficients, paths[bins]).sum() + weights[bins].sum()))
    return fits[0], fits[1] - _PARAMETER_COST * (design.shape[1] - 1) * (variable.bins - 2) - 1


def required_terms(basis: Basis, factors: Sequence[Sequence[int]]) -> list[Term]:
    """Every product of one dimension from each list."""
    return [basis.term(*dimensions) for dimensions in product(*factors)]


def compute_residuals(design: Array, responses: Array, penalties: Array | float = 0.0) -> Array:
    design = design.astype(float, copy=False)
    gram = design.T @ design
    root = invert_cholesky(gram + np.diag(1e-10 * gram.diagonal() + 1e-8 + penalties))
    return np.asarray(responses - ((responses @ design) @ root.T @ root) @ design.T)


def _select_forward(
    crossed: Array, count: int, scale: int, rows: int, prices: Sequence[float], granted: int
) -> tuple[list[int], Array]:
    """The terms, of the first `count`, that pay their price for one of the responses, and all the sums of squares."""
    chosen: list[int] = []
    own = count + scale
    for step, price in enumerate(prices[:count]):
        falls = crossed[own, :count] ** 2 / (np.maximum(crossed.diagonal()[:count], 0) + 1e-6 * rows)
        best = step if step < granted else int(falls.argmax())
        if falls[best] < (crossed[own, own] + 1e-6) * -np.expm1(-price / rows):
            break
        if crossed[best, best] > 1e-6 * rows:
            crossed = crossed - np.outer(crossed[best], crossed[best]) / crossed[best, best]
            chosen.append(best)
    return chosen, np.maximum(crossed.diagonal()[count:], 0) + 1e-9
