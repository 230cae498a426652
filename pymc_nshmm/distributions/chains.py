"""`SemiMarkovChain` and `MarkovChain`: from a user's arguments to a path variable."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.tensor import TensorVariable

from pymc_nshmm.checks import check_first_stay, check_shape, integers
from pymc_nshmm.distributions.chain_rv import ChainInputs, ChainRV
from pymc_nshmm.distributions.durations import as_floats, read_durations
from pymc_nshmm.distributions.stationary import stationary_initial
from pymc_nshmm.distributions.typical import draws_in, is_fixed, shape_of, typical_value
from pymc_nshmm.inference import (
    NOTHING_KNOWN,
    ChainStructure,
    NumericChain,
    as_known_states,
    check_log_odds_shape,
    no_log_odds,
)


class _OverTime(NamedTuple):
    """The user's arguments that run over the path's steps. Each may be None."""

    shape: Any
    group: Any
    lengths: Any
    known_states: Any
    log_odds: Any


def _with_groups(name: str, value: Any, core: tuple[int | str, ...], grouped: bool) -> Any:
    """A tensor of shape (G, *core), where G is statically 1 if the groups share it."""
    tensor = as_floats(name, value)
    shape = shape_of(tensor)
    if len(shape) == len(core) + 1 and not grouped:
        raise ValueError(
            f"`{name}` has shape {shape}, with a leading axis that only `group=` can choose from. "
            "Give `group`, or drop that axis."
        )
    check_shape(name, shape, ("G", *core) if len(shape) > len(core) else core)
    return pt.atleast_Nd(tensor, n=len(core) + 1)


def _index_vector(name: str, value: Any) -> TensorVariable:
    """An int64 vector of data, checked to hold whole numbers."""
    if not isinstance(value, TensorVariable):
        return pt.constant(integers(name, value))
    if not is_fixed(value):
        raise ValueError(f"`{name}` depends on a random variable. Give it as data.")
    integers(name, typical_value(value))
    return pt.cast(value, "int64")


def _known_states(value: Any, n_states: int) -> TensorVariable:
    """An int64 vector of states, or a boolean mask of the possible ones."""
    if not isinstance(value, TensorVariable):
        return pt.constant(as_known_states(value, n_states))
    if value.ndim != 2 or not is_fixed(value):
        return _index_vector("known_states", value)
    mask = typical_value(value)
    # pm.Data holds booleans as numbers.
    as_known_states(mask.astype(bool) if np.isin(mask, [0, 1]).all() else mask, n_states)
    return pt.cast(value, "bool")


def _log_odds(value: Any, n_states: int) -> TensorVariable:
    """(T, N, N or 1). Its number of rows is checked with the other arguments'."""
    tensor = as_floats("log_odds", value)
    shape = shape_of(tensor)
    check_log_odds_shape(shape, shape[0] if len(shape) > 1 else "T", n_states)
    return tensor if tensor.ndim == 3 else tensor[..., None]


def _layout(n_states: int, over_time: _OverTime) -> list[TensorVariable]:
    """`group`, `lengths`, `known_states` and `log_odds`, whose sizes agree with the path's."""
    shape, group, lengths, known_states, log_odds = over_time
    given = {"group": group, "lengths": lengths}
    vectors = {name: _index_vector(name, v) for name, v in given.items() if v is not None}
    if known_states is not None:
        vectors["known_states"] = _known_states(known_states, n_states)
    if log_odds is not None:
        vectors["log_odds"] = _log_odds(log_odds, n_states)
    given |= {"known_states": known_states, "log_odds": log_odds}
    sizes = {name: v.sum() if name == "lengths" else v.shape[0] for name, v in vectors.items()}
    if shape is not None:
        shape = pm.distributions.shape_utils.convert_shape(shape)
        if len(shape) != 1:
            raise ValueError(
                f"`shape` or `dims` must give the path one axis, time, but gives {len(shape)}. "
                "Lay several sequences end to end and pass `lengths=`."
            )
        sizes = {"shape": pt.as_tensor(shape[0])} | sizes
    if not sizes:
        raise ValueError("The path's length is unknown. Give `shape=`, `dims=` or `lengths=`.")
    values = {name: int(typical_value(size)) for name, size in sizes.items()}
    if len(set(values.values())) > 1 or min(values.values()) < 1:
        raise ValueError(
            "The path needs at least one step, and its arguments must agree on how many, but "
            f"{', '.join(f'`{name}` gives {value}' for name, value in values.items())}. "
            "Make each cover the whole data."
        )
    name, steps = next(iter(sizes.items()))
    if name == "log_odds" and not is_fixed(vectors[name]):
        # The path's length must not seem to depend on the parameters.
        steps = pt.constant(values[name])
    if name != "shape" and not isinstance(given[name], TensorVariable):
        steps = pt.constant(values[name])
    steps = pt.cast(steps, "int64")
    group = pt.specify_shape(vectors["group"], steps) if group is not None else pt.zeros(steps, int)
    known = vectors.get("known_states", pt.constant(NOTHING_KNOWN))
    shifts = vectors.get("log_odds", pt.constant(no_log_odds(n_states)))
    return [group, vectors.get("lengths", steps[None]), known, shifts]


def typical_chain(structure: ChainStructure, inputs: ChainInputs) -> NumericChain:
    """A chain with the zeros and the data of these inputs. Making it checks them."""
    initial, weights, durations, *layout = map(typical_value, inputs)
    matrix = "transitions" if structure.markov else "weights"
    for name, value, tensor in [("initial", initial, inputs[0]), (matrix, weights, inputs[1])]:
        if np.isnan(value).any() and not is_fixed(tensor):
            priors = [draw.name for draw in draws_in(tensor) if draw.name]
            raise ValueError(
                f"`{name}` is NaN at the initial point of {priors}, as it is where a Dirichlet's "
                "concentrations are all 0. Give them priors that are centred on positive values."
            )
    if not is_fixed(inputs.durations):
        # A valid model may centre a prior outside the family's range, so check only the shape.
        # Equal shares of 1 are valid in a table and in every family.
        durations = np.full_like(durations, 1 / durations.shape[2])
    return NumericChain.from_inputs(structure, initial, weights, durations, *layout)


def _path(
    structure: ChainStructure,
    initial: Any,
    weights: Any,
    durations: Any,
    over_time: _OverTime,
    rng: Any,
) -> TensorVariable:
    """Check a chain's arguments, and make its (T,) random variable.

    `weights` is (G, A, N, N) and `durations` is (G, N, P).
    """
    n_states, stationary = len(structure.families), isinstance(initial, str)
    if stationary and initial != "stationary":
        raise ValueError(f'`initial` must be probabilities or "stationary", not {initial!r}.')
    initial = np.full(n_states, 1 / n_states) if stationary else initial
    initial = _with_groups("initial", initial, (n_states,), over_time.group is not None)
    inputs = ChainInputs(initial, weights, durations, *_layout(n_states, over_time))
    unshifted = structure
    structure = unshifted._replace(has_log_odds=over_time.log_odds is not None)
    if not list(explicit_graph_inputs(inputs)):
        typical_chain(structure, inputs)
    if stationary:
        plain = inputs._replace(log_odds=pt.constant(no_log_odds(n_states)))
        inputs = inputs._replace(initial=stationary_initial(unshifted, plain))
    return ChainRV.draw(structure, inputs, rng)


def _square(name: str, value: Any, leading: tuple[str, ...], grouped: bool) -> tuple[Any, int]:
    """An argument as (G, *leading, N, N), and N."""
    shape = shape_of(as_floats(name, value))
    n_states = shape[-1] if shape else 1
    return _with_groups(name, value, (*leading, n_states, n_states), grouped), n_states


class _Path(pm.Discrete):
    """What both chains share: an observed path is checked, and gives the variable its length."""

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Any:
        if observed is None:
            return super().__new__(cls, name, *args, **kwargs)
        states = _index_vector("observed", observed)
        if kwargs.get("shape") is None and kwargs.get("dims") is None:
            kwargs["shape"] = (states.shape[0],)
        values, probe = typical_value(states), {k: v for k, v in kwargs.items() if k != "dims"}
        n_states = cls.dist(*args, **probe | {"shape": len(values)}).owner.op.n_states
        if values.min() < 0 or values.max() >= n_states:
            raise ValueError(
                f"`observed` must hold states from 0 to {n_states - 1}, but ranges from "
                f"{values.min()} to {values.max()}. For a partly seen path use `known_states=`."
            )
        observed = observed if isinstance(observed, TensorVariable) else values
        return super().__new__(cls, name, *args, observed=observed, **kwargs)


class SemiMarkovChain(_Path):
    """A path that stays in each state for a random duration, then moves to another.

    Index any likelihood with it. Give its length with ``shape=`` or ``dims=``.

    Parameters
    ----------
    initial : (N,) tensor_like or "stationary"
        Probabilities of the first state. "stationary" puts state and age in equilibrium.
    weights : (N, N) tensor_like
        Where a stay goes when it ends. The diagonal is zero; a row of zeros is absorbing.
    durations : distribution, list of N distributions, or (N, D) tensor_like
        A ``.dist()`` is conditioned on at least one step, and rounded up if continuous;
        ``1 + dist`` shifts it. Poisson, NegativeBinomial, Geometric, Weibull, Exponential, Gamma
        and LogNormal need no cap. A table holds probabilities, column 0 for one step.
    min_duration : int or (N,) ints, optional
        Condition stays on being at least this long. One that the data's edge cuts may look
        shorter: a sequence's last, and its first if that is ongoing.
    max_duration : int, optional
        Condition stays on being at most this long. By default there is no cap.
    first_stay : "fresh" or "ongoing"
        Whether the first stay starts at step 0 (the default), or recording began inside it.
    lengths : (S,) int tensor_like, optional
        Lengths of independent sequences, laid end to end.
    group : (T,) int tensor_like, optional
        Chooses along a leading axis of `initial`, `weights` and `durations`, where they have one.
        A switch into step t uses the weights of ``group[t]``, and a stay that starts at t its
        durations.
    weights_by_age : (D, N, N) tensor_like, optional
        In place of `weights`: one matrix per length of the ending stay. Longer stays use the last.
    known_states : (T,) int or (T, N) bool tensor_like, optional
        States that were seen, -1 elsewhere; or the states that are possible at each step, as a
        mask or as sets in a list. They count as data, and every draw agrees with them.
    log_odds : (T, N, N) or (T, N) tensor_like, optional
        Added to the log odds of moving from state i to j at step t, against staying, whatever the
        stay's age. (T, N) shifts all of a state's moves alike. The diagonal and each sequence's
        first row are ignored. An ongoing or stationary start is that of the unshifted chain.

    Examples
    --------
    >>> with pm.Model():
    ...     W = ns.TransitionWeights("W", 1 - np.eye(3))
    ...     eps = pm.Gamma("eps", 2, 0.1, shape=3)
    ...     z = ns.SemiMarkovChain("z", np.ones(3) / 3, W, pm.Poisson.dist(eps), shape=500)
    """

    @classmethod
    def dist(
        cls,
        initial: Any,
        weights: Any = None,
        durations: Any = None,
        *,
        min_duration: Any = None,
        max_duration: int | None = None,
        first_stay: Literal["fresh", "ongoing"] | None = None,
        lengths: Any = None,
        group: Any = None,
        weights_by_age: Any = None,
        known_states: Any = None,
        log_odds: Any = None,
        shape: Any = None,
        rng: Any = None,
    ) -> TensorVariable:
        if (weights is None) == (weights_by_age is None) or durations is None:
            raise ValueError("Give `durations`, and exactly one of `weights` and `weights_by_age`.")
        check_first_stay(first_stay)
        if isinstance(initial, str) and first_stay == "fresh":
            raise ValueError(
                'initial="stationary" starts inside a stay, which contradicts first_stay="fresh". '
                "Leave `first_stay` out, or give `initial` as probabilities."
            )
        grouped = group is not None
        if weights is None:
            weights, n_states = _square("weights_by_age", weights_by_age, ("D",), grouped)
        else:
            weights, n_states = _square("weights", weights, (), grouped)
            weights = pt.expand_dims(weights, 1)
        families, cap, parameters, geometric, minima = read_durations(
            durations, n_states, min_duration, max_duration, grouped
        )
        ongoing = first_stay == "ongoing" or isinstance(initial, str)
        structure = ChainStructure(families, cap, ongoing, geometric=geometric, minima=minima)
        over_time = _OverTime(shape, group, lengths, known_states, log_odds)
        return _path(structure, initial, weights, parameters, over_time, rng)


class MarkovChain(_Path):
    """The path of a plain hidden Markov model.

    Parameters
    ----------
    initial : (N,) tensor_like or "stationary"
        Probabilities of the first state.
    transitions : (N, N) tensor_like
        Row i holds the probabilities of the next state, i itself included.
    lengths, group, known_states : optional
        As for `SemiMarkovChain`. The move into step t uses the transitions of ``group[t]``.
    log_odds : (T, N, N) or (T, N) tensor_like, optional
        As for `SemiMarkovChain`: the odds of moving from i to j at step t, against staying, are
        ``transitions[i, j] / transitions[i, i] * exp(log_odds[t, i, j])``.

    Examples
    --------
    >>> with pm.Model():
    ...     A = pm.Dirichlet("A", np.ones((3, 3)))
    ...     z = ns.MarkovChain("z", "stationary", A, shape=500)
    """

    @classmethod
    def dist(
        cls,
        initial: Any,
        transitions: Any,
        *,
        lengths: Any = None,
        group: Any = None,
        known_states: Any = None,
        log_odds: Any = None,
        shape: Any = None,
        rng: Any = None,
    ) -> TensorVariable:
        transitions, n_states = _square("transitions", transitions, (), group is not None)
        structure, weights = (
            ChainStructure.of_markov_chain(n_states),
            pt.expand_dims(transitions, 1),
        )
        durations = pt.constant(np.ones((1, n_states, 1)))
        over_time = _OverTime(shape, group, lengths, known_states, log_odds)
        return _path(structure, initial, weights, durations, over_time, rng)
