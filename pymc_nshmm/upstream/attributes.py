"""Private attributes of other projects' objects, for which there is no public route."""

from concurrent.futures import Executor

import pymc as pm

from pymc_nshmm.upstream.changes import missing


def share_coords(model: pm.Model, source: pm.Model) -> None:
    """Give `model` the very dicts of coords and lengths that `source` has.

    With copies, as ``add_coord`` makes, resizing a dim of one would leave the other behind.
    """
    model._coords, model._dim_lengths = source.coords, source.dim_lengths
    if model.coords is not source.coords or model.dim_lengths is not source.dim_lengths:
        raise missing("the attributes `Model._coords` and `Model._dim_lengths`", "pymc")


def worker_count(executor: Executor) -> int:
    """The size of a pool of the standard library's; 1, which is always safe, for any other."""
    return getattr(executor, "_max_workers", 1)
