"""The direction of imports, as CONTRIBUTING.md states it."""

import ast
import graphlib
import re
from pathlib import Path

import unmiss
from unmiss.structure.detect import DETECTORS

ROOT = Path(unmiss.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in ROOT.rglob("*.py")
}
LAYERS = re.findall(r"^\| `(\w+)/` \|", (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text(), re.MULTILINE)
PUBLIC = ("__init__", "__main__", "baselines")  # These only gather names.


def imports(module):
    """Every module of ours that one imports, inside functions and for type checking too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in node.names:
                path = f"{node.module}.{name.name}" if isinstance(node, ast.ImportFrom) else name.name
                if path.startswith("unmiss."):
                    path = path.removeprefix("unmiss.")
                    yield path if path in TREES else path.rpartition(".")[0]


def height(module):
    """Files at the top of the package are below every layer."""
    top = module.partition(".")[0]
    return LAYERS.index(top) if (ROOT / top).is_dir() else -1


def edges():
    return [(module, used) for module in TREES if module not in PUBLIC for used in imports(module)]


def test_a_layer_imports_only_from_those_before_it():
    assert len(edges()) > len(TREES)
    assert [(module, used) for module, used in edges() if height(used) > height(module) or used in PUBLIC] == []


def test_mathematics_knows_no_frames_and_frames_no_mathematics():
    for first, second in ("models.", "table."), ("table.", "models."), ("screen.stats.", "table."):
        assert [edge for edge in edges() if edge[0].startswith(first) and edge[1].startswith(second)] == []


def test_there_is_no_circle():
    # Importing a module runs its package's `__init__` too, but that order is Python's to keep.
    order = graphlib.TopologicalSorter({module: set(imports(module)) for module in TREES}).static_order()
    assert set(order) >= set(TREES)


def test_only_detect_structures_runs_detectors():
    detector_modules = {
        module
        for module, tree in TREES.items()
        if any(isinstance(node, ast.ClassDef) and re.fullmatch(r"\w+Detector", node.name) for node in tree.body)
    }
    assert len(detector_modules) == len(DETECTORS)
    assert {module for module, used in edges() if used in detector_modules} == {"structure.detect"}
