"""Parse a model formula in R's notation, with unquoted column names and lme4's random terms."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from unmiss.errors import InputError, listing, unknown
from unmiss.inference.formula_limits import (
    FUNCTION_NAMES,
    PLACEHOLDER,
    STRING_LITERAL,
    find_column_indices,
    parse_expression,
)
from unmiss.models.draws.problem import Form
lazy from unmiss.inference.formula_terms import CodeTerms, expand_formula  # formulaic imports pandas

_LINEAR_FUNCTIONS = ("I", "center", "scale", "standardize", "offset")
_R_ALIASES = {"np.": "", "^": "**", "factor": "C"}
_MAX_INTERACTION_ORDER = 3


@dataclass(frozen=True)
class FormulaFactor:
    """A factor of a term. `code` is a validated Python expression, in which the placeholder `_3_` is column 3."""

    code: str

    @property
    def columns(self) -> list[int]:
        return find_column_indices(self.code)

    @property
    def function(self) -> str:
        return self.code.partition("(")[0] if "(" in self.code else ""

    @property
    def is_categorical(self) -> bool:
        return bool(re.match(r"C\(_\d+_[,)]", self.code))

    @property
    def form(self) -> Form:
        """The transformation that represents this factor in the imputation model."""
        arguments = PLACEHOLDER.sub("x", self.code.removeprefix(self.function)).replace(" ", "")
        is_linear = self.function in _LINEAR_FUNCTIONS and re.fullmatch(r"\(x([-+*]x|[-+*/][\d.]+)*\)", arguments)
        if is_linear or self.is_categorical or not self.function:
            return "plain"
        if self.function in ("log", "log2", "log10") and re.fullmatch(r"\(x(,(base=)?[\d.]+)?\)", arguments):
            return "log"
        return "square" if self.function + arguments in ("I(x**2)", "square(x)") else "curve"


FormulaTerm = tuple[FormulaFactor, ...]


@dataclass(frozen=True)
class RandomTerm:
    """The intercept and `slopes` vary between the groups that the columns at `group_indices` identify together."""

    group_indices: tuple[int, ...]
    slopes: tuple[FormulaTerm, ...] = ()


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `outcomes` is (time, event) for `Surv`, and `terms` are the fixed terms.

    A Cox model may have an `entry` time, at which a row comes under observation, and `strata` with their own hazards.
    """

    text: str
    names: Sequence[Any]
    outcomes: Sequence[FormulaFactor] = ()
    terms: Sequence[FormulaTerm] = ()
    intercept: bool = True
    offset: FormulaFactor | None = None
    random_terms: Sequence[RandomTerm] = ()  # `detect_for_draws` sorts them from the outermost level to the innermost.
    private_columns: frozenset[int] = frozenset()  # Term names give the levels of these columns by number.
    entry: FormulaFactor | None = None
    strata: Sequence[FormulaFactor] = ()

    @property
    def outcome_indices(self) -> list[int]:
        return _list_columns([self.outcomes])

    @property
    def term_indices(self) -> list[int]:
        """The columns that the fixed terms read."""
        return _list_columns(self.terms)

    @property
    def adjustments(self) -> list[FormulaFactor]:
        """The factors that enter the model without a coefficient."""
        return [*filter(None, (self.offset, self.entry)), *self.strata]

    @property
    def group_indices(self) -> list[int]:
        return list(dict.fromkeys(index for term in self.random_terms for index in term.group_indices))

    @property
    def slopes(self) -> list[FormulaTerm]:
        return list(dict.fromkeys(slope for term in self.random_terms for slope in term.slopes))

    @property
    def factors(self) -> list[FormulaFactor]:
        products = (*self.terms, *self.slopes, self.outcomes, self.adjustments)
        return list(dict.fromkeys(piece for product in products for piece in product))

    @property
    def columns(self) -> list[int]:
        return _list_columns([self.factors])

    def restore_names(self, code: str) -> str:
        """Return `code`, or a message about it, with column names for the placeholders outside string literals."""
        return re.sub(
            rf"{STRING_LITERAL}|{PLACEHOLDER.pattern}",
            lambda match: str(self.names[int(match[1])]) if match[1] and int(match[1]) < len(self.names) else match[0],
            code,
        )

    def format_term(self, term: FormulaTerm) -> str:
        return self.restore_names(":".join(factor.code for factor in term))

    def format_group(self, term: RandomTerm) -> str:
        return ":".join(str(self.names[index]) for index in term.group_indices)


def _list_columns(terms: Iterable[Sequence[FormulaFactor]]) -> list[int]:
    return list(dict.fromkeys(index for term in terms for factor in term for index in factor.columns))


def parse_formula(text: str, names: Sequence[Any]) -> Formula:
    """Parse and validate `text` for a table with the column `names`, without reading any data."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f'formula must be a string such as "y ~ arm + age", not {text!r}.')
    formula = Formula(text, names)
    try:
        return _add_terms(formula)
    except ValueError as error:
        reason = str(error) if isinstance(error, InputError) else f"{formula.restore_names(str(error))}."
        raise InputError(f"Cannot parse the formula {text[:200]!r}: {reason}") from None


def _add_terms(formula: Formula) -> Formula:
    """Return `formula` with the outcomes, terms, offset and random terms of its `text`."""
    outcome, code_terms, random_terms = expand_formula(
        _insert_placeholders(formula.text, formula.names), len(formula.names), partial(_parse_factor, formula)
    )
    outcomes = [FormulaFactor(outcome)]
    if outcomes[0].function == "Surv":
        outcomes = _parse_arguments(formula, outcomes[0])
        if len(outcomes) not in (2, 3):
            raise ValueError("Surv takes a time and an event, as in Surv(months, died) or Surv(start, stop, died)")
        if len(outcomes) == 3:
            formula = replace(formula, entry=outcomes.pop(0))
    formula = replace(
        formula,
        random_terms=[
            _parse_random_term(effects, group) for effects, groups in random_terms for group in groups or [()]
        ],
    )
    terms = [tuple(map(FormulaFactor, term)) for term in code_terms]
    offsets = [term for term in terms if len(term) == 1 and term[0].function == "offset"]
    strata = [term for term in terms if any(piece.function == "strata" for piece in term)]
    if any(len(term) > 1 for term in strata):
        raise ValueError("strata() cannot be in an interaction. Write age:C(sex) + strata(sex)")
    stratum_factors = [piece for (call,) in strata for piece in _parse_arguments(formula, call)]
    formula = replace(formula, strata=[FormulaFactor(f"C({piece.code})") for piece in stratum_factors])
    terms = sorted((term for term in dict.fromkeys(terms) if term and term not in (*offsets, *strata)), key=len)
    if len(offsets) > 1 or any(len(term) > _MAX_INTERACTION_ORDER for term in terms):
        raise ValueError(f"it may have one offset, and interactions of up to {_MAX_INTERACTION_ORDER} factors")
    if any(piece in outcomes for term in (*terms, *formula.slopes) for piece in term):
        raise ValueError("the outcome is among the predictors")
    offset = offsets[0][0] if offsets else None
    return replace(formula, outcomes=outcomes, terms=terms, intercept=() in code_terms, offset=offset)


def _parse_arguments(formula: Formula, call: FormulaFactor) -> list[FormulaFactor]:
    """Return the arguments of a call of `Surv` or `strata`."""
    node: Any = ast.parse(call.code, mode="eval").body
    if node.keywords:
        raise ValueError(f"{call.function} takes no named arguments")
    codes = (code if PLACEHOLDER.fullmatch(code) else f"I({code})" for code in map(ast.unparse, node.args))
    return [FormulaFactor(_parse_factor(formula, code)) for code in codes]


def _parse_random_term(effects: CodeTerms, group_codes: tuple[str, ...]) -> RandomTerm:
    if () not in effects or not group_codes or not all(map(PLACEHOLDER.fullmatch, group_codes)):
        raise ValueError(
            "a random term is written with an intercept and columns, as in (1 + week | id) or (1 | school/class)"
        )
    if any(len(term) > 1 for term in effects):
        raise ValueError("a random slope cannot be an interaction")
    slopes = tuple((FormulaFactor(*term),) for term in effects if term)
    return RandomTerm(tuple(find_column_indices(":".join(group_codes))), slopes)


def _insert_placeholders(text: str, names: Sequence[Any]) -> str:
    """Replace each column name by its placeholder. The longest name matches first, so spaces need no quoting."""
    indices = {str(name): index for index, name in enumerate(names)}
    candidates = [name for name in indices if name and name in text and not re.fullmatch(r"[\d.\W]+", name)]
    unquoted = "|".join(map(re.escape, sorted(candidates, key=len, reverse=True))) or "(?!)"
    pattern = rf"`([^`]*)`|\bQ\(\s*({STRING_LITERAL})\s*\)|(?<![\w.])({unquoted})(?![\w.(]|\s*=[^=])|{STRING_LITERAL}"

    def get_placeholder(match: re.Match[str]) -> str:
        name = match[1] or match[3] or (match[2] or "")[1:-1]
        if name and name not in indices:
            raise unknown("column", name, list(indices))
        return f"_{indices[name]}_" if name else match[0]

    return re.sub(pattern, get_placeholder, text)


def _parse_factor(formula: Formula, code: str) -> str:
    """Validate one operand of the formula, a column or a function call, and return its normalized code."""
    if re.fullmatch(STRING_LITERAL, code):
        code = _insert_placeholders(f"Q({code})", formula.names)
    function, bracket, _ = code.partition("(")
    if not PLACEHOLDER.fullmatch(code) and not (bracket and function.rstrip().removeprefix("np.") in FUNCTION_NAMES):
        if bracket and not function[-1].isspace():
            raise ValueError(f"there is no function {function}. Choose from {listing(sorted(FUNCTION_NAMES), 30)}")
        if all(map(PLACEHOLDER.fullmatch, re.split(r"[\s,/]+", code))):
            raise ValueError(f"{formula.restore_names(code)!r} needs a + between its names, or I() around arithmetic")
        raise unknown("column", formula.restore_names(code), formula.names)
    code = re.sub(
        rf"{STRING_LITERAL}|\bnp\.|\^|\bfactor(?=\s*\()", lambda match: _R_ALIASES.get(match[0], match[0]), code
    )
    piece = FormulaFactor(ast.unparse(parse_expression(code, formula.names)))
    if not piece.columns or max(piece.columns) >= len(formula.names):
        raise ValueError(f"{code} names no column")
    return piece.code
