"""The methods by name, as `--method`, `compare` and model files know them."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from unmiss.errors import unknown
lazy from unmiss.models.problem import MethodSpec


@dataclass(frozen=True)
class Method:
    """The import paths of a method's estimator and `MethodSpec`.

    A method with a `spec` can be fitted and loaded without scikit-learn.
    """

    estimator: str
    spec: str | None = None


METHODS = {
    "default": Method("unmiss.impute.default:Imputer", spec="unmiss.models.default:METHOD_SPEC"),
    "imlp": Method("unmiss.impute.imlp:IMLPImputer"),
    "firefly": Method("unmiss.impute.firefly:FireflyImputer"),
    "mode": Method("unmiss.impute.baselines.simple:ModeImputer"),
    "random": Method("unmiss.impute.baselines.simple:RandomImputer"),
    "interpolate": Method("unmiss.impute.baselines.series:InterpolateImputer"),
    "carry-forward": Method("unmiss.impute.baselines.series:CarryForwardImputer"),
    "hot-deck": Method("unmiss.impute.baselines.neighbors:HotDeckImputer"),
    "knn": Method("unmiss.impute.baselines.neighbors:KNNImputer"),
    "tree": Method("unmiss.impute.baselines.trees:TreeImputer"),
    "forest": Method("unmiss.impute.baselines.trees:ForestImputer"),
    "autoencoder": Method("unmiss.impute.baselines.networks:AutoencoderImputer"),
    "mlp": Method("unmiss.impute.baselines.networks:MLPImputer"),
}
PUBLISHED = {"imlp-paper": "imlp", "firefly-paper": "firefly"}
"""Methods at their `paper()` settings. A model file knows one by its method and those settings."""
NAMES = [*METHODS, *PUBLISHED]


def find_method(name: str) -> Method:
    if name not in NAMES:
        raise unknown("method", name, NAMES)
    return METHODS[PUBLISHED.get(name, name)]


def get_estimator_class(name: str) -> Any:
    return resolve_name(find_method(name).estimator)


def create_imputer(name: str) -> Any:
    return get_estimator_class(name).paper() if name in PUBLISHED else get_estimator_class(name)()


def get_saved_parameters(name: str) -> tuple[str, dict[str, Any]]:
    """Return the method that `name` stands for, and the parameters in which it differs from that method's defaults."""
    if name not in PUBLISHED:
        return name, {}
    defaults, parameters = create_imputer(PUBLISHED[name]).get_params(), create_imputer(name).get_params()
    return PUBLISHED[name], {key: value for key, value in parameters.items() if value != defaults[key]}


def get_method_spec(name: str) -> MethodSpec:
    """Return how to fit a method with the parameters that `name` stands for."""
    path = find_method(name).spec
    return resolve_name(path) if path else create_imputer(name)._get_method_spec()


def get_method_name(cls: type) -> str | None:
    """The name of an estimator class, or of the nearest one that it extends."""
    names = {method.estimator: name for name, method in METHODS.items()}
    return next((names[path] for base in cls.__mro__ if (path := f"{base.__module__}:{base.__name__}") in names), None)


def new_imputer(method: str | type) -> Any:
    """An imputer without state. Pickles name this function, so it must keep its name and its file."""
    return object.__new__(get_estimator_class(method) if isinstance(method, str) else method)
