"""One fit, as a worker runs it."""

import logging
import pickle
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
from threadpoolctl import threadpool_limits

from pymc_nshmm.upstream.linker import reusing_mode


@dataclass
class Outcome:
    """A fit's pickled result or its traceback, and what it warned of."""

    result: bytes = b""
    error: str | None = None
    warnings: list[str] = field(default_factory=list)


# PyTensor's settings, BLAS limits and warning filters belong to the process, not to a thread.
_ONE_FIT_AT_A_TIME = threading.Lock()


def fit_one(recipe: bytes, data: bytes, seed: tuple[int, int]) -> Outcome:
    """Build and sample one dataset's model. An error is returned, not raised.

    `recipe` is the pickled ``(build, summarize, sample_kwargs)``, and `data` the pickled dataset.
    """
    outcome = Outcome()
    with _ONE_FIT_AT_A_TIME, _recording(outcome.warnings):
        try:
            build, summarize, sample_kwargs = pickle.loads(recipe)
            # nutpie compiles afresh for every model.
            sample_kwargs.setdefault("nuts_sampler", "pymc")
            uses_pymc_nuts = sample_kwargs["nuts_sampler"] == "pymc"
            mode = reusing_mode() if uses_pymc_nuts else pytensor.config.mode
            with threadpool_limits(limits=1):
                model = build(pickle.loads(data))
                if not isinstance(model, pm.model.core.BaseModel):
                    raise TypeError(f"build must return a pm.Model, not {type(model).__name__}.")
                # With fast math, code compiled now and code loaded from disk round differently.
                with pytensor.config.change_flags(mode=mode, numba__fastmath=False), model:
                    result = pm.sample(
                        **sample_kwargs,
                        random_seed=np.random.default_rng(seed),
                        cores=1,
                        blas_cores=1,
                        progressbar=False,
                    )
                    if summarize is not None:
                        result = summarize(result, model)
            outcome.result = cloudpickle.dumps(result)
        except Exception, SystemExit:
            outcome.error = traceback.format_exc()
    return outcome


@contextmanager
def _recording(messages: list[str]) -> Iterator[None]:
    """Collect warnings and PyMC's log, which nobody would see on a worker."""
    logger, handler = logging.getLogger("pymc"), BufferingHandler(capacity=10_000)
    handler.setLevel(logging.INFO)
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    finally:
        logger.handlers, logger.propagate = before
    # PyMC logs its R-hat warning at the level of information, beside advice that needs no action.
    logged = [
        record.getMessage()
        for record in handler.buffer
        if record.levelno >= logging.WARNING or "rhat statistic" in record.getMessage()
    ]
    messages += dict.fromkeys([*(str(warning.message) for warning in caught), *logged])
