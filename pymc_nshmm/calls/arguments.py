"""The model of a running PyMC call."""

import pymc as pm
from pytensor.graph.basic import Variable

from pymc_nshmm.spec.model_spec import hidden_path, joint_model
from pymc_nshmm.upstream.frames import Arguments


def model_and_path(call: Arguments) -> tuple[pm.Model, Variable] | None:
    """The call's model and its hidden path, marginalised or not; None if it has no path."""
    if (model := call.model) is None:
        return None
    path = hidden_path(joint_model(model))
    return None if path is None else (model, path)
