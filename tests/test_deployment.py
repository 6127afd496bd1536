"""Places where a library is run: without a writable folder, on a bad cache, and in forked workers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use Linux's limits and fork")

KERNEL = """
import unmiss, numpy as np
from unmiss.impute.baselines.neighbors import _fill_from_neighbors
filled = unmiss.baselines.HotDeckImputer().fit_transform([[1, 5], [9, 7], [9, np.nan]])
print(filled[2, 1], sum(_fill_from_neighbors.stats.cache_hits.values()))
"""


def python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_no_folder_can_be_written():
    # Permissions do not stop root, so the test that Numba makes of each folder is made to fail.
    refusal = "import tempfile\ndef refuse(*_, **__): raise PermissionError\ntempfile.TemporaryFile = refuse\n"
    assert python(refusal + KERNEL) == ["7.0", "0"]


def test_a_full_or_damaged_cache_costs_only_time(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))\n"
    assert python(full + KERNEL, **cache) == ["7.0", "0"]
    assert python(KERNEL, **cache) == ["7.0", "0"]
    for pattern in "*.nbc", "*.nbi":
        (path,) = Path(tmp_path).rglob(pattern)
        data = path.read_bytes()
        path.write_bytes(data[:500] + bytes(500) + data[1000:])
        assert python(KERNEL, **cache) == ["7.0", "0"]
    assert python(KERNEL, **cache) == ["7.0", "1"]


FORK = """
import multiprocessing, warnings, numpy as np, pandas as pd, polars as pl, pyarrow as pa, unmiss
rng = np.random.default_rng(0)
x = rng.normal(size=(60_000, 1)) + rng.normal(size=(60_000, 3))
x[::7, 1] = np.nan
frame = pd.DataFrame(x, columns=list("abc")).assign(label=np.where(x[:, 0] > 0, "up", "down"))
tables = {"numpy": x[:300], "pandas": frame[:300], "polars": pl.from_pandas(frame), "pyarrow": pa.table(frame[:300])}

def job(library, method):
    imputer = unmiss.IMLPImputer(hidden=(4,), epochs=1, max_patterns=0) if method == "imlp" else unmiss.Imputer()
    table = tables[library]
    assert imputer.fit(table[:300]) is imputer
    filled = imputer.transform(table)
    try:
        imputer.transform(np.zeros((1, 9)))
    except unmiss.InputError:
        cells = len(imputer.uncertainty(table)) if method == "default" else 0
        return type(filled), str(np.asarray(filled)), len(imputer.quality_), unmiss.describe(table).n_missing, cells

for jobs in [(library, "default") for library in tables], [("numpy", "imlp")]:
    expected = [job(*own) for own in jobs]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.starmap_async(job, jobs).get(90) == expected and None not in expected)
"""


def test_a_forked_worker_gives_the_parents_result():
    assert python(FORK) == ["True", "True"]


FORK_WITH_EXPRESSIONS = """
import multiprocessing, numpy as np, pandas as pd, polars as pl, unmiss
x = np.random.default_rng(0).normal(size=200)
table = pd.DataFrame({"x": x, "y": np.where(np.arange(200) % 5, 2 * x, np.nan)})
pl.DataFrame({"x": x}).select(pl.col("x") > 0, y=pl.col("x") * 2)  # This starts its threads.

def fill_tables():
    settings = {"where": {"y": "x > 0"}}, {"derived": {"y": "2 * x"}}
    return [int(unmiss.baselines.ModeImputer(**setting).fit_transform(table)["y"].count()) for setting in settings]

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(fill_tables).get(60) == [160 + np.sum(x[::5] > 0), 200])
"""


def test_a_forked_worker_evaluates_expressions_on_pandas_input():
    assert python(FORK_WITH_EXPRESSIONS) == ["True"]


def test_a_kernel_is_compiled_again_when_a_module_that_it_imports_changes(tmp_path):
    sources = {
        "constants": "SCALE = 2\n",
        "helpers": "from unmiss.kernels import inlined\nfrom package.constants import SCALE\n"
        "@inlined\ndef scale(x): return SCALE * x\n",
        "main": "from unmiss.kernels import kernel\nfrom package import helpers\n"
        "@kernel\ndef compute(x): return helpers.scale(x)\n",
    }
    (package := tmp_path / "package").mkdir()
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)
    script = (
        f"import sys; sys.path.append({str(tmp_path)!r}); from package.main import compute\n"
        "print(compute(1), sum(compute.stats.cache_hits.values()))"
    )
    assert [python(script), python(script)] == [["2", "0"], ["2", "1"]]
    (package / "constants.py").write_text("SCALE = 30\n")
    assert python(script) == ["30", "0"]
