"""What a file stores of an estimator: its class, its parameters and its declared fitted state.

A class declares a fitted attribute by an annotation whose name ends in an underscore, such as
``labels_: Annotated[Array, "n_samples"]``. The string is the pattern of its shape, as
`gpuclust._ops.shapes.matches` reads it.
"""

import inspect
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

import gpuclust
from gpuclust._backend import warn
from gpuclust._ops.shapes import AxisLengths, Shape, matches
from gpuclust._persistence.table_model import TableModel


class StoredEstimator(NamedTuple):
    """An estimator as public names and their values."""

    class_name: str
    params: dict[str, Any]
    fitted: dict[str, Any]
    output: str | None  # the ``transform`` of ``set_output``


def estimator_class(name: str) -> Any:
    """Return the estimator of this public name, or None if a file may not name it."""
    if name == "TableModel":
        return TableModel
    found = getattr(gpuclust, name) if name in gpuclust.__all__ else None
    return found if isinstance(found, type) and issubclass(found, BaseEstimator) else None


def declared_attributes(cls: type) -> dict[str, str | None]:
    """Return the class's fitted attributes, each with the pattern of its shape, if it has one."""
    declared = {}
    for base in reversed(cls.__mro__):
        for name, annotation in inspect.get_annotations(base).items():
            if name.endswith("_") and not name.startswith("_"):
                declared[name] = getattr(annotation, "__metadata__", [None])[0]  # of Annotated
    return declared


def to_stored(model: Any) -> StoredEstimator:
    """Return what a file stores of the model, and warn of any public attribute that it does not."""
    cls = type(model)
    attributes = model.__getstate__()  # computes lazy labels, whose length may be unknown
    params = model.get_params(deep=False)
    fitted = {name: attributes[name] for name in declared_attributes(cls) if name in attributes}
    for name in sorted(attributes.keys() - params.keys() - fitted.keys()):
        if hasattr(cls, name):
            raise TypeError(
                f"{cls.__name__}.{name} has been replaced, which a gpuclust model file cannot hold."
            )
        if not name.startswith("_"):
            warn(
                f"{name} is neither a parameter nor a fitted attribute of {cls.__name__}, so it "
                "is not saved.",
                UserWarning,
            )
    if mismatch := shape_mismatch(cls, fitted):
        raise ValueError(f"{mismatch}. Attributes that are set by hand must fit each other.")
    # scikit-learn has no public way to read what set_output has set.
    output = attributes.get("_sklearn_output_config", {}).get("transform")
    return StoredEstimator(cls.__name__, params, fitted, output)


def from_stored(stored: StoredEstimator) -> Any:
    """Build the estimator. Raise ValueError at a name or a shape that its class does not have."""
    cls = estimator_class(stored.class_name)
    if cls is None:
        raise ValueError(f"{stored.class_name!r} is not one of gpuclust's estimators")
    if undeclared := sorted(stored.fitted.keys() - declared_attributes(cls).keys()):
        raise ValueError(f"{stored.class_name} has no fitted attribute {undeclared[0]!r}")
    if mismatch := shape_mismatch(cls, stored.fitted):
        raise ValueError(mismatch)
    model = cls(**stored.params)
    vars(model).update(stored.fitted)
    if stored.output is not None:
        model.set_output(transform=stored.output)
    return model


def shape_mismatch(cls: type, attributes: dict[str, Any]) -> str | None:
    """Describe the first attribute whose shape contradicts its pattern and those before it.

    Returns None if all fit. An attribute that is absent or None is not checked.
    """
    n_features = attributes.get("n_features_in_")
    # Alternatives can leave several readings of the axes open.
    readings: list[AxisLengths] = [{} if n_features is None else {"n_features": n_features}]
    for name, pattern in declared_attributes(cls).items():
        if pattern is None or attributes.get(name) is None:
            continue
        shape = _shape_of(attributes[name])
        extended = [new for lengths in readings for new in matches(shape, pattern, lengths)]
        if not extended:
            wanted = " or ".join(f"({axes})" for axes in pattern.split(" or "))
            known = [f"{axis}={length}" for axis, length in readings[0].items() if axis in pattern]
            where = f", where {', '.join(known)}" if known else ""
            return f"{cls.__name__}.{name} has shape {shape}, but must have {wanted}{where}"
        readings = extended
    return None


def _shape_of(value: Any) -> Shape:
    """Return the shape of an array of any library, without moving it, or else of nested lists."""
    return tuple(value.shape) if hasattr(value, "shape") else np.shape(value)
