"""Data in, ``pm.Model`` out."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pymc as pm

from pymc_nshmm.builder.defaults import choose_families, choose_likelihoods
from pymc_nshmm.builder.dynamics import Dynamics, default_first_stay, typical_stay
from pymc_nshmm.builder.ends import states_with_ends, with_ends
from pymc_nshmm.builder.hierarchy import MAX_STATES, count_slots
from pymc_nshmm.builder.inputs import (
    Formulas,
    clock_names,
    id_name,
    input_columns,
    with_keys,
    with_new_ids,
)
from pymc_nshmm.builder.known import known_labels, known_steps, names_column, single_labels
from pymc_nshmm.builder.naming import check_order_by, check_told_apart
from pymc_nshmm.builder.recipe import Built, Recipe, encode, require_built
from pymc_nshmm.builder.regressions import with_formulas
from pymc_nshmm.builder.states import allowed_moves
from pymc_nshmm.builder.stay_limits import stay_limits
from pymc_nshmm.builder.table import as_table, is_empty, to_pandas
from pymc_nshmm.builder.timeline import lay_out
from pymc_nshmm.builder.unused import check_unused
from pymc_nshmm.checks import require_count


def build_model(
    data: Any,
    n_states: int | Literal["auto"],
    *,
    max_states: int = MAX_STATES,
    sequence: Hashable | None = None,
    time: Hashable | None = None,
    freq: Any = None,
    emissions: str | Callable | Mapping[Hashable, str | Callable] | None = None,
    covariance: str = "auto",
    components: int = 1,
    lags: int = 0,
    covariates: str | Sequence[Hashable] | Mapping[Hashable, str | Sequence[Hashable]] = (),
    switching: str | Sequence[Hashable] | None = None,
    durations: str | Callable[[], Any] = "weibull",
    min_duration: Any = None,
    max_duration: Any = None,
    first_stay: str | None = None,
    allowed: Any = None,
    ends_in: Hashable | Mapping[Hashable, Hashable] | None = None,
    group: Hashable | None = None,
    known_states: Any = None,
    state_names: Sequence | None = None,
    order_by: Hashable | None = None,
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a hidden semi-Markov model with weak priors scaled to the data.

    Parameters
    ----------
    data : array, Series, DataFrame, or a list or dict of them
        Rows are steps, and every column that no other argument names is a channel. A list or dict
        holds independent sequences. The index is time: a gap in it becomes missing steps.
        Empty columns are left out. Row numbers, clocks and ids are refused as channels.
    n_states : int or "auto"
        Number of states. With "auto" a hierarchical Dirichlet process infers it, `count_states`
        gives its posterior, and the tools show the states in use.
    max_states : int
        The most states that "auto" may use. The run says if that is too few.
    sequence : hashable, optional
        Column or index level of sequence ids. Sequences are laid end to end, sorted by id.
    time : hashable, optional
        Column to use in place of the index.
    freq : str, DateOffset or number, optional
        The length of a step. Each stamp goes to its nearest step. By default the step is read
        from the index.
    emissions : str, callable or dict, optional
        A family for all columns, or by column: "normal", "student_t", "gamma", "lognormal",
        "beta", "von_mises", "wrapped_cauchy", "poisson", "negative_binomial",
        "zero_inflated_poisson", "zero_inflated_negative_binomial", "bernoulli", "categorical", or
        a function from named parameters to a ``.dist()``. Its priors are in ``priors`` or are its
        arguments' defaults, and an argument ``shift`` takes the covariates' effect. Gamma,
        log-normal and beta get a mass at zero if the column has zeros, and beta one at 1. By
        default the values choose, whatever their dtype: 0 and 1 are Bernoulli, counts negative
        binomial, labels and codes categorical, and measurements normal, rounded or not.
    covariance : {"auto", "full", "diagonal", "tied"}
        Whether normal columns share a covariance. With "auto" they do if there are at least five
        complete rows per state and channel. With "tied" all states have the same one.
    components : int
        The normal columns are a mixture of this many normals within each state.
    lags : int
        Order of the autoregression of normal and Student-t columns.
    covariates : str, list or dict, optional
        What shifts each channel's mean, log rate or logits, with coefficients for each state: a
        list of columns or a formula for all channels, or a dict of those by channel.
    switching : str or list, optional
        A formula for what shifts the log odds of each move at each step, such as
        ``"dist_water + s(hour) + (1 | ID)"``. Formulas take factors, interactions, transforms,
        penalised splines and random effects. With dates as the time, "hour", "time_of_day",
        "day_of_week" and "day_of_year" need no column. An inserted step takes the covariates of
        the row before it.
    durations : str or callable
        "weibull", "poisson", "negative_binomial", "lognormal", "geometric" (a plain HMM), or a
        function of no arguments that declares its own parameters and returns a ``.dist()``.
    min_duration : int, str or Timedelta, or a list or dict of them by state, optional
        The shortest stay, in steps or as a span of time such as ``"2s"``. It sets the time scale
        of the states. A stay that the data's edge cuts may look shorter.
    max_duration : int, str or Timedelta, optional
        The longest stay. By default there is no cap.
    first_stay : {"fresh", "ongoing"}, optional
        Whether each sequence begins with a stay or inside one. By default inside one, unless a
        state is absorbing.
    allowed : (N, N) booleans, dict or "left_to_right", optional
        The moves that can happen: a mask whose rows are the state left, or a dict from a state to
        those that may follow. A state with none is absorbing. The diagonal is ignored.
        "left_to_right" lets each state lead only to the next.
    ends_in : name or dict, optional
        An absorbing state with no readings or parameters, entered just after a sequence's last
        row: one name for all sequences, or a dict by id that leaves out those still running. It
        counts in ``n_states``, and comes last. An id's random effects are then the same in all
        states and moves: ``"(1 | unit)"`` is a baseline in ``covariates``, a pace in ``switching``.
    group : hashable, optional
        Column of labels, each with its own weights and durations.
    known_states : hashable or array, optional
        A column's name, or one label per row: state names or numbers, missing or -1 if unknown.
        A set, list or tuple of them gives the states that are possible at that row.
        A Series is aligned by its index. For several sequences, also a list or dict of them.
    state_names : sequence, optional
        The "state" coordinate. By default the known labels if they are text, or else numbers.
        ``order_by``, ``known_states``, ``priors`` or ``allowed`` must tell named states apart.
    order_by : hashable, optional
        A reading or covariate. The states run from its lowest mean to its highest.
    priors : dict, optional
        By parameter name: a ``.dist()``, fixed numbers, or a function of ``(name, dims)`` that
        returns the variable. "initial" may also be "stationary".

    Returns
    -------
    pm.Model
        Its path is ``z``, and its parameters are in the data's own units.

    Examples
    --------
    >>> model = build_model(frame, 3, sequence="animal", lags=1)  # doctest: +SKIP
    >>> idata = pm.sample(model=model)  # doctest: +SKIP
    """
    infers_states = isinstance(n_states, str)
    n_states = count_slots(
        n_states,
        max_states,
        priors,
        state_names=state_names,
        allowed=allowed,
        switching=switching,
        ends_in=ends_in,
    )
    require_count(lags, "lags", 0)
    require_count(components, "components", 1)
    _check_distinct(sequence, time)
    table, ids = as_table(data, sequence, time)
    formulas = Formulas.read(covariates, switching, [*table, table.index.name, id_name(sequence)])
    known_column = known_states if names_column(known_states) else None
    inputs = [*formulas.variables, *formulas.ids]
    inputs += [group] if isinstance(group, Hashable) and group is not None else []
    _check_not_an_input(known_column, inputs)
    table = with_keys(table, ids, sequence, inputs)
    timeline = with_ends(lay_out(table, ids, freq), ends_in)
    clock = clock_names(formulas, table, timeline)
    named_columns, groups = input_columns(table, timeline, formulas, group, sequence)
    known = known_labels(known_states, data, table, ids, timeline)

    channels = [name for name in table.columns if name not in [*inputs, known_column]]
    asked_for = [
        order_by,
        *formulas.by_channel,
        *(emissions if isinstance(emissions, Mapping) else ()),
    ]
    empty = [name for name in channels if is_empty(table[name]) and name not in asked_for]
    channels = [name for name in channels if name not in empty]
    formulas.check_channels(channels)
    if not channels:
        raise ValueError(
            "data has no column of readings besides those that are empty or that other arguments "
            "name. Add one."
        )
    priors = dict(priors or {})
    states, n_ends = states_with_ends(n_states, state_names, single_labels(known), timeline)
    moves = allowed_moves(allowed, states, n_ends)
    ends = not moves.any(axis=1).all()
    families = choose_families(table[channels], emissions, timeline, priors, lags, ends)
    if order_by is not None:
        check_order_by(order_by, [*families, *named_columns.values()])

    given = tuple((named_columns | ({groups.name: groups} if groups else {})).values())
    values = encode([*families], given, table, timeline, clock)
    minima, cap = stay_limits(min_duration, max_duration, states, n_ends, timeline)
    dynamics = Dynamics(
        states=states,
        durations=durations,
        min_duration=minima,
        max_duration=cap,
        first_stay=first_stay,
        allowed=moves,
        typical_stay=typical_stay(timeline, cap),
        group=groups,
        n_ends=n_ends,
        infers_states=infers_states,
    )
    if first_stay is None:
        dynamics = replace(dynamics, first_stay=default_first_stay(dynamics, priors))
    likelihoods = choose_likelihoods(
        families, values, timeline, n_states, covariance, components, lags, None
    )
    recipe = Recipe(
        dynamics=dynamics,
        likelihoods=likelihoods,
        channel_names=tuple(channels),
        inputs=given,
        priors=priors,
        sequence=sequence,
        time=time,
        order_by=order_by,
        clock=clock,
        time_zone=getattr(timeline.index, "tz", None),
    )
    built = Built(
        with_formulas(recipe, formulas, values, timeline),
        timeline,
        values,
        known_steps(known, states),
        sequence_column=sequence,
        known_column=known_column,
        left_out=dict.fromkeys(empty, "empty"),
    )
    model = built.model()
    numbered = states.dtype.kind in "iu" and (np.diff(states) == 1).all()
    if order_by is None and not numbered:
        # A categorical names states by its unused categories too. Spare states have no name.
        declared = getattr(getattr(known, "dtype", None), "categories", states[:0])
        check_told_apart(model, built, declared if state_names is None else states)
    return model


def with_data(
    model: pm.Model,
    data: Any,
    *,
    sequence: Hashable | None = None,
    time: Hashable | None = None,
    freq: Any = None,
    known_states: Any = None,
    ends_in: Hashable | Mapping[Hashable, Hashable] | None = None,
    same_units: bool = False,
) -> pm.Model:
    """Return the same model on new data, to decode or score them under a fitted posterior.

    Priors, categories, knots, centring and the names of parameters stay as they were. An id of
    random effects that the fit never saw gets effects of its own, from the fitted population.

    Parameters
    ----------
    model : pm.Model
        A model from `build_model`. It is not changed.
    data : array, Series, DataFrame, or a list or dict of them
        Any number of sequences of any length. Columns are matched by name, and others ignored; the
        columns of an array are taken as the model's channels, in their original order. An
        unused column of ids, or of times that are not the model's steps, is refused.
    sequence, time : optional
        As in `build_model`. By default, the columns that it was given, where ``data`` has them.
    freq : optional
        As in `build_model`. Data whose step is not the model's are refused; give the model's step
        here if the rows are far apart because steps are missing.
    known_states : optional
        As in `build_model`. No label is used unless it is given here.
    ends_in : optional
        As in `build_model`. Every sequence is still running unless it is given here.
    same_units : bool
        In a model with ``ends_in``, each sequence's random effects are learnt from its own
        readings, even if a fitted sequence had its id. With True such an id keeps the fitted ones.

    Returns
    -------
    pm.Model

    Examples
    --------
    >>> state_probabilities(idata, model=with_data(model, next_week))  # doctest: +SKIP
    """
    built = require_built(model)
    recipe, whole = built.recipe, to_pandas(data)

    def inherited(given: Any, name: Hashable | None) -> Any:
        parts = list(whole.values()) if isinstance(whole, Mapping) else whole
        frame = parts[0] if isinstance(parts, list | tuple) and parts else parts
        frame = to_pandas(frame)
        names = [*getattr(frame, "columns", ()), *getattr(getattr(frame, "index", 0), "names", ())]
        return name if given is None and name in names else given

    if not isinstance(whole, list | tuple | Mapping):
        sequence = inherited(sequence, recipe.sequence)
    time = inherited(time, recipe.time)
    table, ids = as_table(whole, sequence, time, recipe.channel_names)
    table = with_keys(table, ids, recipe.sequence, [column.name for column in recipe.inputs])
    timeline = with_ends(lay_out(table, ids, freq, like=built.timeline), ends_in)
    known = known_labels(known_states, data, table, ids, timeline)
    known_column = known_states if names_column(known_states) else None
    # Fleets reuse their numbers, and a unit that has run on has shown more than the fit saw.
    relearnt = [id_name(recipe.sequence)] if recipe.dynamics.n_ends and not same_units else []
    inputs = [
        with_new_ids(c, table[c.name], all_new=c.name in relearnt)
        if recipe.summaries[c.name].is_id and c.name in table
        else c
        for c in recipe.inputs
    ]
    values = encode(recipe.channels, inputs, table, timeline, recipe.clock, recipe.time_zone)
    for likelihood in recipe.likelihoods:
        values |= likelihood.new_values(values)
    unused = [name for name in table.columns if name not in [*values, known_column]]
    check_unused(table, [x for x in unused if x != built.known_column], ids, freq, timeline, built)
    return Built(
        recipe,
        timeline,
        values,
        known_steps(known, recipe.dynamics.states),
        sequence_column=sequence,
        known_column=known_column,
        left_out=dict.fromkeys(unused, "not in the model"),
        extended={column.name: column for column in inputs if column not in recipe.inputs},
    ).model()


def _check_distinct(sequence: Any, time: Any) -> None:
    """Raise if one column is both the id and the time."""
    if np.isscalar(sequence) and np.isscalar(time) and sequence == time:
        raise ValueError(
            f"sequence and time both name {time!r}, so each sequence would be one step. "
            "Leave one of them out."
        )


def _check_not_an_input(known: Hashable, inputs: list[Hashable]) -> None:
    """Raise if the column of known states is also one that the model is given."""
    if known is not None and known in inputs:
        raise ValueError(
            f"known_states={known!r} is also in covariates or group or switching, so new data "
            "would need the very labels that they are decoded for. Leave it out there."
        )
