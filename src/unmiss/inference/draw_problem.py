"""Build the sampler's problem from a table's features, its panel and the formula of the analysis."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.impute.stages.tobit import compute_score_intervals
from unmiss.impute.state import ImputationState
from unmiss.inference.computed_columns import Computation
from unmiss.inference.draw_nesting import find_nesting
from unmiss.inference.formula import Formula, FormulaFactor
from unmiss.inference.outcomes import evaluate_entry_times, evaluate_survival_outcome
from unmiss.inference.survey_design import DesignIndices
from unmiss.models.draws.problem import DrawProblem, Factor, Form
from unmiss.models.draws.structure import FEWEST_GROUPS
from unmiss.structure.value_labels import rank_labels
from unmiss.table.column import SkipReason
from unmiss.table.kinds import PRIVATE_KINDS

# These stand in for the feature index of a variable that the sampler has and the table has not.
GROUP_VARIABLE, HAZARD_VARIABLE = -1, -2
_MAX_SCORE = 1e6
_MAX_UNGROUPED_SCORE = 8.0  # in a row whose transform group is unknown
_MAX_TERM_ORDER = 3


@dataclass(frozen=True)
class ModelSpec:
    """What the problems of all arms share. The mappings and `measures`, from `find_measures`, are by column index."""

    formula: Formula | None
    sampling_bounds: Mapping[int, Array]
    computations: Mapping[int, Computation]
    measures: Array
    predictors: Mapping[int, list[int]]
    by_indices: list[int]
    searches: bool
    family: str | None
    design: DesignIndices


class ProblemBuilder:
    """Variable `k` of `problem` is feature `feature_indices[k]`, and its row `i` is the table's `row_indices[i]`.

    It has the rows in `row_mask`. A variable whose labels have an order is modelled by their `label_ranks`.
    """

    def __init__(self, state: ImputationState, spec: ModelSpec, feature_indices: Array, row_mask: Array) -> None:
        self._state, self._spec, schema, formula = state, spec, state.schema, spec.formula
        self.feature_indices = feature_indices
        order = state.table.sorted_panel.order if schema.panel_spec else np.arange(state.table.frame.n_rows)
        self._sorted_row_mask, nesting = row_mask[order], find_nesting(state.table)
        self._nesting = nesting.select_rows(row_mask) if nesting else None
        self.row_indices = self._nesting.row_indices if self._nesting else order[self._sorted_row_mask]
        self.label_ranks: dict[int, Array] = {}
        self._variable_indices = {  # by column index
            index: int(np.searchsorted(feature_indices, feature_index))
            for index, feature_index in schema.feature_indices.items()
            if feature_index in feature_indices
        }
        self.problem = self._create_problem(spec.sampling_bounds)
        if schema.censored_indices:
            self._add_censoring()
        if formula:
            self._add_terms(formula)
        self._add_design_terms()
        if schema.panel_spec:
            self._add_panel()
        if formula and len(formula.outcomes) == 2:
            self._add_hazard(formula)
        self._add_constraints()

    def _create_problem(self, sampling_bounds: Mapping[int, Array]) -> DrawProblem:
        state, schema = self._state, self._state.schema
        scores = state.get_features()[np.ix_(self.row_indices, self.feature_indices)]
        row_count, variable_count = scores.shape
        zero_scores, integer_steps = np.full(variable_count, np.inf), np.zeros(variable_count)
        is_ordinal, is_group_constant, is_informative = np.zeros((3, variable_count), bool)
        bounds = np.tile([[[-_MAX_SCORE]], [[_MAX_SCORE]]], (1, row_count if schema.transforms else 1, variable_count))
        constant_indices = (
            [*schema.panel_spec.constant_indices, *schema.panel_spec.group_indices] if schema.panel_spec else []
        )
        for index, k in self._variable_indices.items():
            column, transform = schema.columns[index], schema.transform_by_column.get(index)
            is_group_constant[k] = index in constant_indices
            if (ranks := rank_labels(column, state.table.cells[index])) is not None:
                self.label_ranks[k], is_ordinal[k] = ranks, True
                scores[:, k] = np.append(ranks, np.nan)[np.nan_to_num(scores[:, k], nan=-1).astype(np.intp)]
            if column.kind in ("number", "whole") and not transform:
                zero_scores[k] = (-column.origin - column.center) / column.scale
                integer_steps[k] = 1 / column.scale if column.kind == "whole" else 0
            if transform:
                groups = transform.get_groups(state.encoded_values)[self.row_indices]
                group_bounds = transform.to_scores(sampling_bounds[index][:, groups], groups)
                bounds[:, :, k] = np.where(groups < 0, [[-_MAX_UNGROUPED_SCORE], [_MAX_UNGROUPED_SCORE]], group_bounds)
            elif index in sampling_bounds:
                bounds[:, :, k] = sampling_bounds[index] / column.scale - column.center / column.scale
            if column.has_user_bounds:  # Bounds that exclude observed values say that the missing ones are unlike them.
                is_outside = (scores[:, k] < bounds[0, :, k] - 1e-9) | (scores[:, k] > bounds[1, :, k] + 1e-9)
                is_informative[k] = is_outside.any()
        return DrawProblem(
            scores,
            schema.level_counts[self.feature_indices],
            is_ordinal,
            zero_scores,
            integer_steps,
            is_group_constant,
            np.zeros(variable_count, int),
            lows=np.broadcast_to(bounds[0], scores.shape),
            highs=np.broadcast_to(bounds[1], scores.shape),
            stated=np.broadcast_to(is_informative, scores.shape),
        )

    def _add_censoring(self) -> None:
        intervals = compute_score_intervals(self._state)[:, self.row_indices][:, :, self.feature_indices]
        is_censored, problem = ~np.isnan(intervals[0]), self.problem
        lows, highs = np.where(is_censored, np.clip(intervals, -_MAX_SCORE, _MAX_SCORE), [problem.lows, problem.highs])
        self.problem = replace(problem, lows=lows, highs=highs, stated=problem.stated | is_censored)

    def _add_terms(self, formula: Formula) -> None:
        for column in (self._state.schema.columns[index] for index in formula.columns):
            if column.kind in PRIVATE_KINDS and column.skip_reason not in (None, SkipReason.GROUP):
                raise InputError(
                    f"The formula uses {column.name!r}, which is not modelled ({column.skip_reason}). "
                    "If it is a predictor, name it as numeric or categorical."
                )
        formula_terms = [*formula.terms, *formula.slopes, *((piece,) for piece in formula.adjustments)]
        terms = [term for factors in formula_terms for term in _multiply_terms(map(self._approximate, factors))]
        is_count = self._spec.family == "negative_binomial" or (formula.offset and not self._spec.family)
        slope_indices = [index for (slope,) in formula.slopes for index in slope.columns]
        self.problem = replace(
            self.problem,
            terms=_select_valid_terms(terms),
            outcomes=[
                Factor(self._variable_indices[index], outcome.form)
                for outcome in formula.outcomes
                for index in outcome.columns
                if index in self._variable_indices
            ],
            family="poisson" if is_count else self._spec.family,
            slopes=[self._variable_indices[index] for index in slope_indices if index in self._variable_indices],
        )

    def _add_design_terms(self) -> None:
        """Add the weight, the strata and the domains, and the weight's products with the domains and the `terms`.

        The weight enters as its logarithm. On its own scale, the few heaviest rows would be drawn by extrapolation.
        """
        design = self._spec.design
        weight_terms = [term for index in design.weighting_indices for term in self._expand_column(index, "log")]
        stratum_terms, domain_terms = (
            [term for index in indices for term in self._expand_column(index, "plain")]
            for indices in (design.fixed_stratum_indices, design.domain_indices)
        )
        products = _multiply_terms([weight_terms, [*domain_terms, *self.problem.terms]])
        terms = _select_valid_terms([*weight_terms, *stratum_terms, *domain_terms, *products])
        self.problem = replace(self.problem, design_terms=terms)

    def _approximate(self, piece: FormulaFactor) -> list[tuple[Factor, ...]]:
        """Return the sampler's terms for a factor. A function of several columns is each of them, and their product."""
        terms = [term for index in piece.columns for term in self._expand_column(index, piece.form)]
        if len(piece.columns) > 1 or not terms:
            terms += _multiply_terms(self._expand_column(index, "plain") or [()] for index in piece.columns)
        return terms

    def _expand_column(self, index: int, form: Form, dependents: tuple[int, ...] = ()) -> list[tuple[Factor, ...]]:
        """Return the terms that span a column. If it is computed, they are in the columns that it is computed from.

        The terms omit the `dependents`, which are the columns that they serve to predict or compute.
        """
        if index in dependents:
            return []
        if index in self._variable_indices:
            return [(Factor(self._variable_indices[index], form),)]
        computation = self._spec.computations.get(index)
        if computation is None:
            return []
        terms_by_input = []
        for input_index, input_form in computation.input_forms.items():
            # The sampler's variables are centred, so a square or a product needs its lower-order terms too.
            forms: list[Form] = ["plain", input_form] if input_form == "square" else [input_form]
            if form != "plain" or (input_form == "curve" and len(computation.input_forms) > 1):
                forms = ["curve" if len(computation.input_forms) == 1 else "log" if form == "log" else "plain"]
            terms_by_input.append(
                [term for item in forms for term in self._expand_column(input_index, item, (*dependents, index))]
            )
        if computation.is_additive or form == "log" or len(terms_by_input) > _MAX_TERM_ORDER:
            return [term for terms in terms_by_input for term in terms]
        return _select_valid_terms(_multiply_terms([(), *terms] for terms in terms_by_input))

    def _add_constraints(self) -> None:
        schema, spec, variable_indices = self._state.schema, self._spec, self._variable_indices
        variables_by_measure: dict[int, list[int]] = {}
        for index, variable in variable_indices.items():
            variables_by_measure.setdefault(spec.measures[index], []).append(variable)
        group_terms = [(Factor(k),) for k in np.flatnonzero(self.feature_indices == GROUP_VARIABLE).tolist()]
        predictors = {
            variable_indices[index]: [
                *(term for k in predictor_indices for term in self._expand_column(k, "plain", (index,))),
                *group_terms,
            ]
            for index, predictor_indices in spec.predictors.items()
            if index in variable_indices
        }
        self.problem = replace(
            self.problem,
            measures=list(variables_by_measure.values()),
            conditional=[
                variable
                for index, variable in variable_indices.items()
                if schema.columns[index].skip_condition or schema.columns[index].where
            ],
            predictors=predictors,
            searches=spec.searches,
        )

    def _add_panel(self) -> None:
        schema, panel = self._state.schema, self._state.table.sorted_panel.panel[self._sorted_row_mask]
        assert schema.panel_spec is not None
        panel_spec, variable_indices = schema.panel_spec, self._variable_indices
        time_variables = [variable_indices[index] for index in panel_spec.time_indices if index in variable_indices]
        if panel_spec.span:
            time_feature_index = len(schema.feature_indices) + 2 * len(schema.cycles)
            time_variables[:0] = np.flatnonzero(self.feature_indices == time_feature_index).tolist()
        time_variable = next(iter(time_variables), None)
        if nesting := self._nesting:
            panel, columns = nesting.inner_panel, enumerate(self.problem.x.T)
            outer_traits = [k for k, values in columns if self.problem.traits[k] and nesting.is_outer_constant(values)]
            self.problem = replace(self.problem, outer_panel=nesting.outer_panel, outer_traits=outer_traits)
        self.problem = problem = replace(self.problem, panel=panel, timed=panel_spec.is_ordered, time=time_variable)
        if 1 < problem.n_groups < FEWEST_GROUPS and not variable_indices.keys() >= set(panel_spec.group_indices):
            # With too few groups to estimate their variance, each gets a fixed effect.
            self.problem = problem.with_column(panel.members, levels=problem.n_groups, trait=True)
            self.feature_indices = np.append(self.feature_indices, GROUP_VARIABLE)

    def _add_hazard(self, formula: Formula) -> None:
        """Add a Cox model of the events, if each row has a survival time of its own."""
        times, events = (
            values[self.row_indices] for values in evaluate_survival_outcome(formula, self._state.table.cells)
        )
        if formula.entry:  # The time at risk, with the entry time among the terms, approximates delayed entry.
            times = times - evaluate_entry_times(formula, self._state.table.cells)[self.row_indices]
        observed_mask, problem = ~np.isnan(times + events), self.problem
        if problem.timed or not events[observed_mask].any() or any(problem.traits[o.column] for o in problem.outcomes):
            return
        problem = problem.with_column(np.where(observed_mask, events, 0), stage=1)
        self.problem = replace(problem, durations=np.where(observed_mask, times, -np.inf))
        self.feature_indices = np.append(self.feature_indices, HAZARD_VARIABLE)


def _multiply_terms(sums: Iterable[list[tuple[Factor, ...]]]) -> list[tuple[Factor, ...]]:
    """Return each product of one term from every list in `sums`. A variable occurs at most once in a product."""
    return [
        tuple({factor.column: factor for term in combination for factor in term}.values())
        for combination in product(*sums)
    ]


def _select_valid_terms(terms: Iterable[tuple[Factor, ...]]) -> list[tuple[Factor, ...]]:
    return sorted((term for term in dict.fromkeys(terms) if 0 < len(term) <= _MAX_TERM_ORDER), key=len)
