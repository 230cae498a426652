"""Separate fits of many datasets, on any ``concurrent.futures`` executor."""

import hashlib
import os
import pickle
import traceback
import warnings
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    Executor,
    Future,
    ProcessPoolExecutor,
    as_completed,
    wait,
)
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, suppress
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
from rich.progress import MofNCompleteColumn, Progress

from pymc_nshmm.many.worker import Outcome, fit_one
from pymc_nshmm.upstream.attributes import worker_count


class Fits(dict):
    """The results of `sample_many` by dataset name, in the datasets' order.

    Attributes
    ----------
    failures : dict
        The traceback of each dataset that has no result.
    warnings : dict
        The messages of each dataset whose fit warned, convergence warnings included.

    Examples
    --------
    >>> retry = {name: datasets[name] for name in fits.failures}  # doctest: +SKIP
    """

    def __init__(self) -> None:
        super().__init__()
        self.failures: dict[Hashable, str] = {}
        self.warnings: dict[Hashable, list[str]] = {}

    def __missing__(self, name: Hashable) -> Any:
        if name in self.failures:
            raise KeyError(f"Dataset {name!r} failed: {_last_line(self.failures[name])}")
        raise KeyError(name)


def sample_many(
    build: Callable[[Any], pm.Model],
    datasets: Mapping[Any, Any] | Sequence[Any],
    executor: Executor | None = None,
    *,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    cores: int | None = None,
    summarize: Callable[[Any, pm.Model], Any] | None = None,
    **sample_kwargs: Any,
) -> Fits:
    """Build and sample one model per dataset.

    Parameters
    ----------
    build : callable
        Takes a dataset and returns a ``pm.Model``. It runs on the worker, and may be a lambda.
    datasets : mapping or sequence
        The datasets by name; in a sequence, their positions are their names.
    executor : concurrent.futures.Executor, optional
        Such as Dask's ``client.get_executor()``. It is left open. A process runs one fit at a
        time, so give each worker one thread. By default, local processes.
    random_seed : int or Generator, optional
        A dataset's draws depend on this and on its name: not on the executor or on the others.
    progressbar : bool
        Whether to show how many fits have finished.
    cores : int, optional
        The number of local processes. By default, one per CPU.
    summarize : callable, optional
        Takes ``(idata, model)`` on the worker. What it returns is kept in place of the draws.
    **sample_kwargs
        Passed to ``pm.sample``. ``chains`` is 4 by default; a fit runs its chains in turn.

    Returns
    -------
    Fits
        A dict of each fit's ``DataTree``. A dataset that raises or crashes its process is named
        in a warning, and is in ``.failures`` instead.

    Examples
    --------
    >>> fits = sample_many(lambda y: build_model(y, 3), {"a": a, "b": b})  # doctest: +SKIP
    >>> fits["a"].posterior  # doctest: +SKIP
    """
    _check_arguments(build, datasets, executor, cores, sample_kwargs)
    named = dict(datasets) if isinstance(datasets, Mapping) else dict(enumerate(datasets))
    entropy = int(np.random.default_rng(random_seed).integers(2**63))
    recipe = cloudpickle.dumps((build, summarize, {"chains": 4} | sample_kwargs))
    outcomes: dict[Hashable, Outcome] = {}
    jobs = {}
    for name, data in named.items():
        digest = hashlib.sha256(str(name).encode()).digest()
        try:
            jobs[name] = (recipe, cloudpickle.dumps(data), (entropy, int.from_bytes(digest)))
        except Exception:
            outcomes[name] = Outcome(error=traceback.format_exc())

    finished = _run_locally(jobs, cores) if executor is None else _run_on(executor, jobs)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # No refresh thread: workers may be forked while the bar is shown.
    progress = Progress(
        *columns,
        disable=not progressbar,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with progress, closing(finished):
        task = progress.add_task("Fitting", total=len(named), completed=len(outcomes))
        failed = len(outcomes)
        for name, outcome in finished:
            outcomes[name] = outcome
            failed += outcome.error is not None
            description = f"Fitting ({failed} failed)" if failed else "Fitting"
            progress.update(task, advance=1, description=description, refresh=True)
    return _collect({name: outcomes[name] for name in named})


def _check_arguments(
    build: Any, datasets: Any, executor: Any, cores: int | None, sample_kwargs: dict[str, Any]
) -> None:
    """Refuse at once what would otherwise fail in every worker."""
    if not callable(build):
        raise TypeError("build must be a function that takes a dataset and returns a pm.Model.")
    if isinstance(datasets, str) or not isinstance(datasets, Mapping | Sequence | np.ndarray):
        raise TypeError(
            f"datasets must be a mapping or a list, not a {type(datasets).__name__}. "
            "To split a DataFrame, pass dict(list(frame.groupby(column)))."
        )
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    if cores is not None and (executor is not None or cores < 1):
        raise ValueError("cores is the number of local processes: at least 1, with no executor.")
    if fixed := sorted(sample_kwargs.keys() & {"model", "step", "blas_cores"}):
        raise ValueError(
            f"sample_many cannot pass {fixed} to pm.sample: each fit has its own model and steps, "
            "and one thread."
        )


def _collect(outcomes: dict[Hashable, Outcome]) -> Fits:
    """Unpickle the results, and warn once of all that failed and once of all that warned."""
    fits = Fits()
    for name, outcome in outcomes.items():
        if outcome.warnings:
            fits.warnings[name] = outcome.warnings
        if outcome.error is None:
            fits[name], outcome.result = pickle.loads(outcome.result), b""
        else:
            fits.failures[name] = outcome.error
    reports = {
        "failed (see .failures)": {name: _last_line(text) for name, text in fits.failures.items()},
        "warned (see .warnings)": {name: texts[0] for name, texts in fits.warnings.items()},
    }
    for what, messages in reports.items():
        if messages:
            lines = [f"  {name!r}: {text}" for name, text in list(messages.items())[:10]]
            heading = f"{len(messages)} of {len(outcomes)} datasets {what}:"
            warnings.warn("\n".join([heading, *lines]), stacklevel=3)
    return fits


def _last_line(text: str) -> str:
    return text.strip().splitlines()[-1]


def _run_locally(jobs: dict, cores: int | None) -> Generator[tuple[Hashable, Outcome]]:
    """Give each process a pool of its own, since a crash fails all that a pool holds."""
    waiting = list(reversed(jobs))
    running: dict[Future, tuple[Hashable, Executor]] = {}
    with ExitStack() as pools:

        def start_next(pool: Executor | None) -> None:
            if waiting:
                name = waiting.pop()
                pool = pool or pools.enter_context(ProcessPoolExecutor(1))
                running[pool.submit(fit_one, *jobs[name])] = name, pool

        for _ in range(cores or _usable_cpus()):
            start_next(None)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, pool = running.pop(future)
                start_next(None if isinstance(future.exception(), BrokenProcessPool) else pool)
                yield name, _outcome_of(future)


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_on(
    executor: Executor, jobs: dict, retry: bool = True
) -> Generator[tuple[Hashable, Outcome]]:
    """Yield each job's name and outcome as it finishes on the user's executor."""
    futures, unfinished, lost = {}, dict(jobs), {}
    try:
        with suppress(BrokenProcessPool):
            for name, job in jobs.items():
                futures[executor.submit(fit_one, *job)] = name
        for future in as_completed(futures):
            name, error = futures[future], None if future.cancelled() else future.exception()
            if isinstance(error, BrokenProcessPool):
                continue
            job = unfinished.pop(name)
            if error is not None and retry:
                lost[name] = job
            else:
                yield name, _outcome_of(future)
    finally:
        for future in futures:
            future.cancel()
    # A fit returns its own errors, so these were the executor's: a worker that died while handing
    # over a result, say.
    if lost:
        yield from _run_on(executor, lost, retry=False)
    # A broken local pool does not say which dataset crashed it, so isolate those that are left.
    yield from _run_locally(unfinished, worker_count(executor))


def _outcome_of(future: Future) -> Outcome:
    try:
        return future.result()
    except Exception:
        return Outcome(error=traceback.format_exc())
