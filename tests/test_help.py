"""`help()` on a public name explains it, with an example that runs."""

import doctest
import inspect
import re
import subprocess
import sys
from typing import Any, get_type_hints

import pytest

import unmiss
from unmiss.evaluate.compare.result import Comparison
from unmiss.evaluate.describe.api import Description
from unmiss.inference.analysis import Analysis


def public():
    modules = unmiss, unmiss.baselines, unmiss.files
    found = [getattr(module, name) for module in modules for name in module.__all__]
    found = [item for item in found if not inspect.ismodule(item)]
    found += [
        unmiss.example.example_table,
        unmiss.example.example_series,
        Comparison,
        Description,
        unmiss.files.Document.write,
        Analysis.estimate_means,
        Analysis.estimate_contrasts,
        Analysis.tipping_grid,
    ]
    for cls in unmiss.Imputer, unmiss.IMLPImputer, unmiss.FireflyImputer, unmiss.GroupScreener, Comparison, Description:
        methods = (method for name, method in inspect.getmembers(cls, inspect.isroutine) if name[0] != "_")
        found += [method for method in methods if method.__module__.startswith("unmiss.")]
    return {item.__qualname__: item for item in found}


PUBLIC = public()
MADE_FOR_THE_USER = {"Comparison", "Description", "Document", "Stream", "InputError", "UnfilledWarning", "DriftWarning"}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_described_and_typed(name):
    item, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    assert re.search(r"^(Parameters|Attributes|Returns)\n-+$", text, re.MULTILINE)
    if name in MADE_FOR_THE_USER:
        return
    described = {
        word for line in re.findall(r"^(\w[\w, ]*?)(?: : |\n    )", text, re.MULTILINE) for word in line.split(", ")
    }
    hints = get_type_hints(item.__init__ if inspect.isclass(item) else item)
    for parameter in inspect.signature(item).parameters.values():
        if parameter.name != "self" and parameter.kind != parameter.VAR_KEYWORD:
            assert parameter.name in described
            assert hints[parameter.name] is not Any


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


def test_submodules_come_with_a_plain_import():
    script = "import unmiss; unmiss.files.read, unmiss.baselines.KNNImputer, unmiss.example.example_table"
    subprocess.run([sys.executable, "-c", script], check=True)
