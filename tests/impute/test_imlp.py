import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from commands import invoke

import unmiss
from unmiss import IMLPImputer, InputError
from unmiss.evaluate.compare.adapters import contenders
from unmiss.impute.baselines.networks import AutoencoderImputer, MLPImputer
from unmiss.models.imlp.model import Bins
from unmiss.models.imlp.training import common_patterns, prefilled
from unmiss.models.neural.layers import Network
from unmiss.models.problem import Problem

QUICK = {"hidden": (32, 32), "epochs": 25, "learning_rate": 0.02}
nan = np.nan


def problem_of(x, levels):
    return Problem(x, np.array(levels), np.ones(len(levels), bool), np.arange(len(levels)))


def planted(rows=400, seed=0):
    """Any two of `a`, `b` and `c` give the third, though no one of them says anything of another."""
    rng = np.random.default_rng(seed)
    a, b = rng.integers(2, size=(2, rows))
    labels = np.array(["no", "yes"])
    return pd.DataFrame({"a": labels[a], "b": labels[b], "c": labels[a ^ b], "size": 5 * a + rng.normal(size=rows)})


def with_gaps(table, columns):
    """A fifth of the rows lack each of these columns in turn."""
    turn = np.arange(len(table)) % 5
    return table.assign(**{name: table[name].mask(turn == i) for i, name in enumerate(columns)})


@pytest.fixture(scope="module")
def fitted():
    return IMLPImputer(**QUICK).fit(with_gaps(planted(), ["b", "c"]))


def test_an_interaction_is_recovered_for_seen_and_unseen_patterns(fitted):
    assert sorted(fitted.fitted_.row_model.patterns.tolist()) == [[0, 0, 1, 0], [0, 1, 0, 0]]
    truth = planted(100, seed=1)
    filled = fitted.transform(with_gaps(truth, ["a", "b", "c", "size"]))
    assert filled[["a", "b", "c"]].equals(truth[["a", "b", "c"]])
    assert np.sqrt(np.mean((filled["size"] - truth["size"])[3::5] ** 2)) < 1.4


def test_a_row_is_filled_by_the_network_of_its_own_pattern(fitted):
    model = fitted.fitted_.row_model
    own = [(weights.copy(), biases.copy()) for weights, biases in model.own.layers]
    for part in own[-1]:
        part[model.patterns[:, 1]] *= -1
    x = np.array([[0, nan, 0, 0], [0, 0, nan, 0], [nan, 0, 0, 0]])
    changed = replace(model, own=Network.of(own)).fill(x, 1) != model.fill(x, 1)
    assert changed.any(axis=1).tolist() == [True, False, False]


def test_patterns_come_commonest_first_and_need_something_to_fill():
    x = np.array([[nan, 1, 1]] + [[1, nan, nan]] * 2 + [[1, 1, nan]] * 3 + [[nan, nan, nan]] * 4 + [[1, 1, 1]] * 5)
    wanted = np.array([True, True, False])
    assert common_patterns(x, wanted, 5).tolist() == [[False, True, True], [True, False, False]]
    assert common_patterns(x, wanted, 1).tolist() == [[False, True, True]]
    assert len(common_patterns(x[-5:], wanted, 5)) == 0


def test_prefilling():
    x = np.array([0, 0, 0, 1] + [nan] * 2000)[:, None]
    rng, levels = np.random.default_rng(0), np.array([2])
    assert prefilled(x, levels, "mode", rng)[4:].max() == 0
    assert prefilled(x, levels, "random", rng).mean() == pytest.approx(0.25, abs=0.03)
    assert np.isnan(prefilled(x, levels, "mask", rng)[4:]).all()


def test_prefilled_values_are_false_labels_unless_kept_from_the_loss():
    a = np.arange(400) % 2.0
    x = np.column_stack([a, np.where((a == 0) | (np.arange(400) % 10 == 1), a, nan)])
    for as_targets, expected in (False, 1), (True, 0):
        imputer = IMLPImputer(**QUICK, prefill="mode", prefill_targets=as_targets)
        model = imputer._learn(problem_of(x, [2, 2])).model
        assert model.fill(np.array([[1, nan]]), 1)[0, 1] == expected


def test_bins_hold_equal_counts_or_single_values():
    x = np.column_stack([np.arange(100.0), np.arange(100) // 98, np.full(100, nan), np.arange(100) % 3])
    bins = Bins.of(x, np.array([0, 0, 0, 3]), 4)
    assert bins.cut_levels.tolist() == [4, 2, 1, 3]
    assert np.bincount(bins.cut(x)[:, 0].astype(int)) == pytest.approx([25] * 4, abs=1)
    assert bins.centres[0] == pytest.approx([12, 37, 62, 87], abs=1)
    assert bins.centres[1].tolist() == [0, 1]


def test_the_published_method_learns_given_a_larger_step(tmp_path):
    assert [IMLPImputer.paper(name).prefill for name in ("mcar", "mar", "nmar")] == ["random", "mode", "mode"]
    truth = planted(256)
    table = with_gaps(truth, ["c", "size"])
    imputer = IMLPImputer.paper(learning_rate=0.1, epochs=250, hidden=(32,), bins=2)
    filled = imputer.fit_transform(table)
    assert (filled["c"] == truth["c"]).mean() > 0.98
    assert filled["size"][1::5].nunique() == 2
    assert np.sqrt(np.mean((filled["size"] - truth["size"])[1::5] ** 2)) < 1.4
    imputer.save(tmp_path / "paper.unmiss")
    assert unmiss.load(tmp_path / "paper.unmiss").transform(table).equals(filled)


def test_the_plain_mlp_learns_from_complete_rows_if_there_are_any():
    a = np.arange(400) % 2.0
    x = np.column_stack([a, 1 - a, np.full(400, nan)])
    x[:40] = np.column_stack([a, a, a])[:40]
    for rows, expected in (x, 1), (x[40:], 0):
        model = MLPImputer(hidden=(32,), epochs=20, learning_rate=1.0)._learn(problem_of(rows, [2, 2, 2])).model
        assert model.fill(np.array([[1, nan, nan]]), 1)[0, 1] == expected


def test_the_autoencoder_restores_a_redundant_column():
    truth = planted().assign(copy=lambda table: table["a"])
    filled = AutoencoderImputer(hidden=(32,), epochs=20, learning_rate=0.02).fit_transform(with_gaps(truth, ["copy"]))
    assert filled["copy"].equals(truth["copy"])


def test_extreme_new_values_still_give_a_fill(fitted):
    assert fitted.transform(pd.DataFrame({"a": [None], "b": ["no"], "c": ["no"], "size": [1e200]})).notna().all().all()


def test_filling_with_a_saved_model_does_not_load_jax(fitted, tmp_path):
    fitted.save(tmp_path / "model.unmiss")
    script = (
        "import sys, pandas, unmiss;"
        "row = pandas.DataFrame({'a': ['no'], 'b': ['yes'], 'c': [None], 'size': [0.0]});"
        "print(unmiss.load('model.unmiss').transform(row)['c'][0], 'jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split() == ["yes", "False"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": ()}, "hidden must list"),
        ({"hidden": (32, 0)}, "size in hidden"),
        ({"prefill": "modes"}, "Did you mean 'mode'"),
        ({"momentum": 1}, "momentum must be .* below 1"),
        ({"learning_rate": nan}, "learning_rate must be"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"hidden": (10**7, 10**7)}, "GiB of memory"),
        (QUICK | {"learning_rate": 1e30}, "diverged"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        IMLPImputer(**settings).fit(with_gaps(planted(), ["c"]))


def test_summed_momentum_takes_ten_times_the_printed_step():
    table, settings = with_gaps(planted(256), ["c", "size"]), {"epochs": 20, "hidden": (32,), "bins": None}
    summed, printed, longer = (
        IMLPImputer.paper(optimizer=name, learning_rate=rate, **settings).fit_transform(table)["size"]
        for name, rate in [("sgd", 0.01), ("momentum", 0.01), ("momentum", 0.1)]
    )
    assert np.allclose(summed, longer, atol=1e-3)
    assert not np.allclose(summed, printed, atol=1e-3)


def test_the_command_and_compare_reach_the_published_settings(tmp_path):
    with_gaps(planted(40), ["c"]).to_csv(source := tmp_path / "in.csv", index=False)
    invoke("fit", source, "-o", model := tmp_path / "paper.unmiss", "--method", "imlp-paper")
    own, published = unmiss.load(model).get_params(), IMLPImputer.paper().get_params()
    assert all(np.array_equal(own[name], published[name]) for name in ("hidden", "optimizer", "epochs", "rules"))
    assert contenders("firefly-paper")["firefly-paper"].get_params() == unmiss.FireflyImputer.paper().get_params()
