"""Expand a formula into terms with formulaic's tokenizer and operators. Nothing is evaluated here."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

from formulaic.errors import FormulaSyntaxError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos import tokenize, tokens_to_ast
from formulaic.parser.types import Operator, OrderedSet, Term, Token
from formulaic.parser.utils import merge_operator_tokens

from unmiss.inference.formula_limits import PLACEHOLDER, STRING_LITERAL, find_column_indices

_MAX_DEPTH = 20
_MAX_PRODUCT_SIZE = 5_000  # pairs of terms in one * or :
_WORD_CHARACTER = r"[^-+*:^()|~\s]"
# Hidden from the tokenizer: string literals, whose brackets it would count; formulaic's {code}, [stage] and %operator%
# syntax; and whitespace inside an operand, so that a misspelled name is reported whole.
_MASKED = re.compile(rf"""{STRING_LITERAL}|[][{{}}%`'"\\]|(?<={_WORD_CHARACTER})\s+(?={_WORD_CHARACTER}|\()""")
_ZERO_TERM = re.compile(r"0\s*(?=[-+)|]|$)")  # It means -1, unless it is a factor of a product.
_NESTED_GROUPS = re.compile(rf"{PLACEHOLDER.pattern}(\s*/\s*{PLACEHOLDER.pattern})+")

CodeTerms = list[tuple[str, ...]]  # The empty term is the intercept.


class _InterceptToken(Token):
    """The term without factors, so that `1:x` equals `x`. formulaic would keep the 1 as a factor."""

    def to_terms(self, *, context: Any = None) -> OrderedSet[Term]:
        return OrderedSet([Term([])])


class _BoundedResolver(DefaultOperatorResolver):
    """formulaic's operators with a size check before each product, and a `|` that collects `random_terms`."""

    def __init__(self) -> None:
        super().__init__()
        self.random_terms: list[tuple[CodeTerms, CodeTerms]] = []
        self._defaults = super().operators

    @property
    def operators(self) -> list[Operator]:
        def bind_operator(symbol: str, precedence: int, to_terms: Callable[..., Any]) -> Operator:
            return Operator(symbol, arity=2, precedence=precedence, associativity="left", to_terms=to_terms)

        return [
            *(operator for operator in self._defaults if operator.symbol in ("+", "-", ".")),
            bind_operator("|", -50, self._collect_random_term),
            bind_operator("*", 200, lambda left, right: self._multiply_terms("*", left, right)),
            bind_operator(":", 300, lambda left, right: self._multiply_terms(":", left, right)),
            bind_operator("**", 500, self._raise_terms),
        ]

    def _multiply_terms(self, symbol: str, left: OrderedSet[Term], right: OrderedSet[Term]) -> OrderedSet[Term]:
        if len(left) * len(right) > _MAX_PRODUCT_SIZE:
            raise ValueError("it has too many terms")
        return next(operator for operator in self._defaults if operator.symbol == symbol).to_terms(left, right)

    def _raise_terms(self, base: OrderedSet[Term], exponent: OrderedSet[Term]) -> OrderedSet[Term]:
        if len(base) == 1:
            raise ValueError("a power of a column is written I(age**2)")
        if (power := "+".join(map(str, exponent))) not in ("1", "2", "3"):
            raise ValueError("the exponent of a sum must be 1, 2 or 3")
        return reduce(lambda left, right: self._multiply_terms("*", left, right), [base] * int(power))

    def _collect_random_term(self, effects: OrderedSet[Term], groups: OrderedSet[Term]) -> OrderedSet[Term]:
        self.random_terms.append((_get_codes(effects), _get_codes(groups)))
        return OrderedSet()


def expand_formula(
    source: str, column_count: int, parse_factor: Callable[[str], str]
) -> tuple[str, CodeTerms, list[tuple[CodeTerms, CodeTerms]]]:
    """Return the outcome, the fixed terms, and the (effects, groups) of each random term; or raise ValueError.

    `source` has placeholders for column names. `parse_factor` validates an operand and returns its code.
    """
    resolver = _BoundedResolver()

    def expand_tokens(tokens: list[Token], outcome: str = "") -> CodeTerms:
        context = {
            "__formulaic_variables_available__": [f"_{index}_" for index in range(column_count)],
            "__formulaic_variables_used_lhs__": [f"_{index}_" for index in find_column_indices(outcome)],
        }
        tree = tokens_to_ast(merge_operator_tokens(tokens, {"+", "-"}), resolver)
        return _get_codes(tree.to_terms(context=context)) if tree else []

    try:
        left, right = _tokenize_sides(source, parse_factor)
        match expand_tokens(left):
            case [(outcome,)]:
                return outcome, expand_tokens(right, outcome), resolver.random_terms
        raise ValueError("there must be one outcome before the ~")
    except FormulaSyntaxError as error:
        if str(error).startswith("Formula ended"):
            raise ValueError("a bracket is not closed") from None
        if str(error).startswith("Missing operator"):
            raise ValueError("an operator such as + is missing between two terms") from None
        raise ValueError("a column's name is missing next to an operator") from None


def _tokenize_sides(source: str, parse_factor: Callable[[str], str]) -> list[list[Token]]:
    """Return the tokens on each side of the ~, with validated operands and explicit intercepts."""
    intercept, plus = _InterceptToken("1", kind="value"), Token("+", kind="operator")
    tokens: list[Token] = []
    open_bracket_indices: list[int] = []
    sides = [tokens]
    masked_source = _MASKED.sub(lambda match: "_" * len(match[0]), source)
    for token in tokenize(masked_source, word_chars=re.compile(_WORD_CHARACTER)):
        start = token.source_start or 0
        text = source[start : start + len(token.token)]
        if token.kind is Token.Kind.OPERATOR:
            for symbol in re.findall(r"\*\*|.", token.token.replace("^", "**")):
                if symbol == "~" and len(sides) == 1 and not open_bracket_indices:
                    sides.append(tokens := [intercept, plus])
                    continue
                if symbol == "|" and open_bracket_indices:
                    tokens[open_bracket_indices[-1] + 1 : open_bracket_indices[-1] + 1] = [intercept, plus]
                elif symbol in "~|":
                    raise ValueError(f"it has an unexpected {symbol}")
                tokens.append(Token(symbol, kind="operator"))
        elif token.kind is Token.Kind.CONTEXT:
            if text == "(":
                open_bracket_indices.append(len(tokens))
            elif open_bracket_indices:
                open_bracket_indices.pop()
            else:
                raise ValueError("it has an unexpected )")
            if len(open_bracket_indices) > _MAX_DEPTH:
                raise ValueError("its brackets are too deep")
            tokens.append(token)
        elif tokens[-1:] == ["**"]:
            tokens.append(Token(text, kind="value"))
        elif tokens[-1:] == ["|"] and _NESTED_GROUPS.fullmatch(text):
            tokens += _expand_nested_groups([parse_factor(name.strip()) for name in text.split("/")])
        elif text == "1":
            tokens.append(intercept)
        elif tokens[-1:] in (["+"], ["-"], ["("]) and _ZERO_TERM.match(source, start):
            tokens += [Token("-", kind="operator"), intercept]
        else:
            tokens.append(Token(".", kind="operator") if text == "." else Token(parse_factor(text), kind="name"))
    if open_bracket_indices:
        raise ValueError("a bracket is not closed")
    if len(sides) == 1:
        raise ValueError("it needs an outcome, a ~ and the predictors, as in y ~ arm + age")
    return sides


def _expand_nested_groups(codes: list[str]) -> list[Token]:
    """Return the tokens of `a + a:b` for the `codes` of `a/b`."""
    source = " + ".join(" : ".join(codes[:depth]) for depth in range(1, len(codes) + 1))
    return [Token(text, kind="operator" if text in "+:" else "name") for text in source.split()]


def _get_codes(terms: OrderedSet[Term]) -> CodeTerms:
    return [tuple(factor.expr for factor in term.factors) for term in terms]
