"""A formula that would exhaust time or memory is refused before it is evaluated."""

import numpy as np
import pandas as pd
import pytest

from unmiss import InputError, analyze

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["y", "x", "z"]).assign(arm=["a", "b"] * 30)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(x * 9**9**9)", "exponent"),
        ("I(x * I(9)^9^9)", "exponent"),
        ("I(x * ((9**19)**999)**999)", "63 bits"),
        ("I(x * power(10**30, 10**9))", "63 bits"),
        ("I(x * (1 << 10**11))", "only columns, arithmetic and functions"),
        ("I(arm == 'a' * 10**11)", "string or a list"),
        ("bs(x, knots=[x] * 10**11)", "string or a list"),
        ("I(10**11 * arm)", "holds labels"),
        ("bs(x, df=100000)", "over 500 coefficients"),
        ("cr(x, 10**9)", "over 500 coefficients"),
        ("bs(x, df=4, degree=10**7)", "over 500 coefficients"),
        ("bs(x, df=400):bs(z, df=400)", "160,000 coefficients"),
        ("I(I(bs)(x, df=10**9))", "only columns, arithmetic and functions"),
        ("I(I([x]) * 10**11)", "column inside a list"),
        ("bs(x, knots=z)", "constants for knots"),
        ("C(x + 1):C(z + 1)", "3,481 coefficients"),
        pytest.param("*".join(f"I(x + {index})" for index in range(40)), "too many terms", id="product"),
        pytest.param(f"({'+'.join(f'I(x + {index})' for index in range(60))})^3", "too many terms", id="power"),
        pytest.param("(" * 999, "too deep", id="deep"),
        pytest.param("I(x" + " + x" * 900 + ")", "syntax nodes", id="long"),
    ],
)
def test_refused(term, message):
    with pytest.raises(InputError, match=message):
        analyze(TABLE, f"y ~ {term}")


def test_constant_arithmetic_is_evaluated():
    slope, scaled = (
        analyze(TABLE, f"y ~ {term}", m=2).table["estimate"][1] for term in ("x", "I(x * 2**-3 / log2(4) * 1e20)")
    )
    assert scaled * 1e20 == pytest.approx(16 * slope)
