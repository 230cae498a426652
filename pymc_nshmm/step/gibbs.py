"""The step method that PyMC sees. It reads PyMC's point, runs a list of moves, and writes back.

=============================  ===============================================================
Once for a model and its data  `_read_model`, in the constructor
Once for a call of pm.sample   `_prepare`, in the calling process: from the constructor if PyMC
                               builds the step, or from `_before_assignment` if the user did
Once for a chain               `setup_chain`, and then `start`, in the chain's own process
Once for a draw                `step`
=============================  ===============================================================

The *pivot* is one path that all chains know. Each numbers its states so as to match it.
"""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import (
    BlockedStep,
    Competence,
    CompoundStep,
    StepMethodState,
    infer_warn_stats_info,
)
from pytensor.graph.basic import Variable

from pymc_nshmm.checks import require_count
from pymc_nshmm.inference import longest_sequence
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.spec.model_spec import free_paths
from pymc_nshmm.spec.transformed import has_moving_bounds
from pymc_nshmm.step.assignment import (
    by_gradient,
    claims,
    conjugacy_for_step,
    needs_pymc_nuts,
    owned_density,
    owned_variables,
    use_nuts_options,
)
from pymc_nshmm.step.jacobian import Jacobian
from pymc_nshmm.step.moves import MOVES
from pymc_nshmm.step.moves.active_states import named_move
from pymc_nshmm.step.moves.collapsed_metropolis import (
    CollapsedMetropolis,
    TuningState,
    glided_variables,
)
from pymc_nshmm.step.moves.hamiltonian import STATS, Hamiltonian, HamiltonianState
from pymc_nshmm.step.moves.sweeps import (
    acceptance_stats,
    check_names,
    first_sweeps,
    learnt_sweeps,
    schedule,
)
from pymc_nshmm.step.moves.whole_path import WholePath, with_log_likelihood
from pymc_nshmm.step.starts.alignment import ALIGNMENT_STATS, Alignment, AlignmentState
from pymc_nshmm.step.starts.starts import Starts
from pymc_nshmm.step.starts.validity import check_path
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.storage import check_storage, check_sweeps
from pymc_nshmm.step.target import Target
from pymc_nshmm.step.transforms import ForwardTransforms
from pymc_nshmm.step.updates.missing import imputer
from pymc_nshmm.upstream.compound import end_draws_with, samplers_in_cycle
from pymc_nshmm.upstream.frames import Arguments
from pymc_nshmm.upstream.hooks import before
from pymc_nshmm.upstream.sample_call import (
    SampleCall,
    model_being_assigned,
    running_sample_call,
)

# Comparing a path with the pivot costs a pass over it, so only some draws are compared.
DRIFT_INTERVAL = 20
DEFAULT_TUNE = 500  # half of PyMC's, since a chain starts in a mode
NOTHING_PROPOSED = dict.fromkeys(acceptance_stats(), np.nan)

type Snapshot = tuple[np.ndarray, np.ndarray, int]


@dataclass(kw_only=True)
class SemiMarkovGibbsState(StepMethodState):
    """PyMC's `sampling_state`: the attributes of the step that its following draws depend on."""

    moves: list[str] = field(metadata={"frozen": True})
    tune: bool
    collapsed: TuningState
    alignment: AlignmentState
    hamiltonian: HamiltonianState | None
    sweeps: int
    _late_draws: list[np.ndarray]
    _snapshot: Snapshot | None
    _stream: np.ndarray
    _chain: int
    _draw: int
    _tuning_draws: int
    _written: list[bytes]


class SemiMarkovGibbs(BlockedStep):
    """Gibbs sampling of a hidden path and its parameters.

    Conjugate parameters are drawn given the path, and other continuous ones move by the no-U-turn
    sampler with the path summed out. `pm.sample` assigns it by itself, passes on `target_accept`,
    and gives any variable without a gradient to PyMC's own samplers. Wherever it is listed among
    them, it finds each chain's start before they run, and ends each draw. To set its options,
    pass an instance as ``step=``, or ``semi_markov_gibbs={"sweeps": 10}``.

    Parameters
    ----------
    vars : list of variables, optional
        By default all that it can update, but for non-conjugate ones that another step has.
    moves : sequence of str
        Such as "path" (the whole path at once), "site" (each step given the others), "segment"
        (each stay's state, with its boundaries held) and "swap" (two states trade all their
        parameters, which matters where priors tell them only weakly apart).
    sweeps : int, optional
        Sweeps per stored draw. By default tuning chooses them from the draws' autocorrelation.
        The first draws conjugate parameters afresh; the others overrelax them (Adler 1981): they
        reflect them across their conditional distribution, to mix faster.
    search : bool
        Whether a search first finds the best mode, in which all chains number their states alike.
        Variables with `initvals` keep them. In your own loop over `step`, pass False to start
        from your first point as it is.

    Examples
    --------
    >>> with model:
    ...     idata = pm.sample(step=ns.SemiMarkovGibbs(moves=["site", "segment"]))
    """

    name = "semi_markov_gibbs"
    default_blocked = True
    default_tune_steps = DEFAULT_TUNE
    stats_dtypes_shapes: dict[str, Any] = {
        "lp": (float, []),
        "log_joint": (float, []),
        "log_marginal": (float, []),
        "n_stays": (int, []),
        "n_states": (int, []),
        "near_cap": (bool, []),
    } | {name: (float, []) for name in [*ALIGNMENT_STATS, *NOTHING_PROPOSED]}
    _state_class = SemiMarkovGibbsState

    def __init__(
        self,
        vars: Sequence[Variable] | Variable | None = None,
        moves: Sequence[str] | str = ("path",),
        sweeps: int | None = None,
        *,
        search: bool = True,
        model: pm.Model | None = None,
        initial_point: Values | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        rng: Any = None,
    ) -> None:
        self.moves = [moves] if isinstance(moves, str) else list(moves)
        check_names(self.moves)
        if sweeps is not None:
            require_count(sweeps, "sweeps", 1)
        self.model = pm.modelcontext(model).root
        self._wanted = [vars] if isinstance(vars, Variable | str) else vars
        self._wanted_sweeps, self._searches = sweeps, search
        if pytensor.config.floatX != "float64":
            warnings.warn(
                "Conjugate updates need float64, so parameters go to NUTS, which is far slower. "
                'Set pytensor.config.floatX = "float64" before building the model.',
                stacklevel=2,
            )
        self.rng = np.random.default_rng(rng)
        self._ceded: set[Variable] = set()
        self._read_model()
        self._prepare(running_sample_call())
        self._reset_chain(chain=0, tune=0)

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if claims(var, has_grad) else Competence.INCOMPATIBLE

    # What is fixed for a model and its data, for a call of `pm.sample`, and for a chain.

    def _read_model(self) -> None:
        """Split the free variables into `owned` and `others`, and precompute all that is fixed."""
        model, conjugacy = self.model, conjugacy_for_step(self.model)
        spec, self.target = conjugacy.spec, (target := Target(conjugacy))
        self.owned = owned_variables(target, self._wanted, self._ceded)
        self.others = [v for v in model.free_RVs if v not in self.owned]
        self.vars = [model.rvs_to_values[v] for v in self.owned]
        self.var_names = tuple(v.name for v in self.vars)
        self.moves_path = spec.path in self.owned

        self._by_gradient = [v for v in by_gradient(target) if v in self.owned]
        self._density = owned_density(target, self.owned)
        moved = self._density.variables if self._density else []
        target.likelihood.jit = not moved  # else the density gives the log emissions of each draw
        self._declare_stats()

        self.updates = conjugacy.updates([v for v in self.owned if v not in moved])
        self._selected = [named_move(x, target) for x in self.moves] if self.moves_path else []
        self._draws_whole_path = bool(moved) or any(
            isinstance(m, WholePath) for m in self._selected
        )
        self.imputers = [imputer(variable, spec) for variable in spec.missing]
        self._starts = Starts(target, self._searches and self.moves_path, call=None)
        exact = [v for v in self.owned if v not in spec.missing + moved]
        self._forward = ForwardTransforms(exact, model)
        self._jacobian = Jacobian(conjugacy, left_out=self._by_gradient)
        self._others_entries = target.layout.entries(v for v in self.others if v is not spec.path)
        # As its bounds move, a variable's value and its transformed value cannot both stay.
        bounded = [v for v in self.others + moved if has_moving_bounds(v, model)]
        self._bounded = [v for v in self.others if v in bounded]
        self._reread = [v for v in model.free_RVs if v in self.others or v in bounded]
        self._near_cap = _stay_near_cap(target)

    def _declare_stats(self) -> None:
        """Add those of the Hamiltonian move if there is one: else they would mask those of NUTS."""
        declared = type(self).stats_dtypes_shapes | (STATS if self._density else {})
        self.stats_dtypes, self.stats_dtypes_shapes = infer_warn_stats_info([], declared, self.name)

    def _cede(self, taken: set[Variable], call: SampleCall | None) -> None:
        """Leave to other steps the non-conjugate variables that they have `taken`, or need to."""
        ceded = {v for v, value in self.model.rvs_to_values.items() if value in taken}
        if needs_pymc_nuts(call):
            ceded = set(self.model.free_RVs)
        ceded &= {*self._by_gradient, *self._ceded}
        if self._wanted is None and ceded != self._ceded:
            self._ceded = ceded
            self._read_model()
            self._reset_chain(chain=0, tune=0)

    def _prepare(self, call: SampleCall | None) -> None:
        """Do once what the chains of a call of `pm.sample` share. Outside one, `call` is None."""
        self._process = os.getpid()
        if not self.target.likelihood.is_current():
            self._read_model()
        earlier = self._starts.call
        if call is earlier or (call is not None and call.is_same_call(earlier)):
            return
        self.state: GibbsState | None = None  # an earlier chain's is of no use to this call's
        if call is not None:
            check_sweeps(self.target, call, [MOVES[name] for name in self.moves])
            check_storage(self.target, call)
            if self._density:
                self._density.compile(for_processes=call.cores > 1)
                use_nuts_options(call, self.target, self.owned)
        self._starts = Starts(self.target, self._searches and self.moves_path, call)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        # A chain's own process may not see the call, and goes on with what its parent prepared.
        if os.getpid() == self._process or self._starts.call is None:
            self._prepare(running_sample_call())
        call = self._starts.call
        self._reset_chain(chain=call.chain_of(self.rng) if call else 0, tune=tune)
        self._end_each_draw()

    def _reset_chain(self, chain: int, tune: int) -> None:
        """Make afresh all that belongs to one chain: PyMC may run several on shallow copies."""
        self.state = None  # until the chain has started
        self._stream = Randomness.of(self.rng).stream
        self.tune, self._tuning_draws = tune > 0, tune
        self._chain, self._draw = chain, 0
        self._written: list[bytes] = []  # the step's own variables, as it last wrote them
        self.alignment = Alignment(self.target, pivot=None)
        glided = glided_variables(self.target, self.updates) if self._draws_whole_path else []
        self.collapsed = CollapsedMetropolis(self.target, glided)  # the manual's glide
        self._late_draws: list[np.ndarray] = []  # of tuning, from which `sweeps` is chosen
        self.hamiltonian = None
        if self._density:
            call = self._starts.call
            options = call.nuts if call and not needs_pymc_nuts(call) else {}
            sampler = self._density.sampler(tune * (self._wanted_sweeps or 1), **options)
            self.hamiltonian = Hamiltonian(self.target, self._density, sampler)
        self.sweeps = self._wanted_sweeps or first_sweeps(self.target, tune, bool(self._density))

    @property
    def sweeps(self) -> int:
        """The number of sweeps in a draw. Setting it makes a new `schedule` of moves."""
        return self._sweeps

    @sweeps.setter
    def sweeps(self, sweeps: int) -> None:
        moves = self.updates, self._selected, self.collapsed, self.hamiltonian
        self._sweeps, self.schedule = sweeps, schedule(self.target, *moves, sweeps)

    def _end_each_draw(self) -> None:
        """Among other samplers, open the chain and come last in each draw.

        One that ran first would meet a path from the prior, which the data may rule out. One that
        ran last would leave the step's densities behind the stored draw.
        """
        # If the user split the variables among several of our steps, the path's step is last.
        if ours := [step for step in samplers_in_cycle() if isinstance(step, SemiMarkovGibbs)]:
            last = max(ours, key=lambda step: step.moves_path)
            end_draws_with(last, last.start)

    # One draw.

    def start(self, point: Values) -> Values:
        """Return where the chain starts, given PyMC's initial point; later, the point itself."""
        if self.state is not None:
            return point
        self.state, pivot = self._starts.begin(self._values_at(point), self._chain, self._random)
        self.alignment = Alignment(self.target, pivot)
        values, _ = self._imputed(self.state)
        return self._write(point, values, self.others)

    def step(self, point: Values) -> tuple[Values, list[dict[str, Any]]]:
        point = self.start(point)
        assert self.state is not None
        self.state = self._read(self.state, point)
        others_before = self._others_values(self.state)
        acceptance = self._run_moves()
        state = self.state
        # A swap of states, say, also moves the variables of other samplers.
        moved_others = self._others_values(state) != others_before
        self._draw += 1
        if self._draw <= self._tuning_draws:
            state, renumbered = self._tune(state)
            moved_others |= renumbered
        self.state = state
        values, imputed_density = self._imputed(state)
        point = self._write(point, values, self.others if moved_others else self._bounded)
        return point, [self._sample_stats(state, point, values, imputed_density) | acceptance]

    @property
    def _random(self) -> Randomness:
        return Randomness(self.rng, self._stream)

    def _others_values(self, state: GibbsState) -> bytes:
        """The parameters that belong to other samplers, in a form that is quick to compare."""
        return state.parameters[self._others_entries].tobytes() if self.others else b""

    def _values_at(self, point: Values) -> Values:
        values = self.target.transformed.from_point(self.model.free_RVs, point, {})
        check_path(self.target.spec, values, self.target.n_steps)
        return values

    def _read(self, state: GibbsState, point: Values) -> GibbsState:
        """The state with what the caller, or other samplers, have changed in the point."""
        target = self.target
        emissions = not (
            self.updates or self.hamiltonian
        )  # these come first, and compute their own
        # Reading back what the step itself wrote would change the last digits.
        if self._written != [point[name].tobytes() for name in self.var_names]:
            return target.with_values(state, self._values_at(point), emissions=emissions)
        if not self.others:
            return state
        values = target.transformed.from_point(self._reread, point, target.values(state))
        if self.moves_path:
            return target.with_parameters(state, values, emissions=emissions)
        return target.with_values(state, values, emissions=emissions)

    def _run_moves(self) -> dict[str, float]:
        """Make one draw's moves, and return their stats. An acceptance of no proposals is NaN."""
        assert self.state is not None
        random, shares = self._random, NOTHING_PROPOSED.copy()
        totals: dict[str, tuple[float, float]] = {}
        for move in self.schedule + (self.alignment.moves if self._draws_whole_path else []):
            self.state, accepted, proposed = move(self.state, random)
            if proposed and move.stat is not None:
                accepted_before, proposed_before = totals.get(move.stat, (0, 0))
                totals[move.stat] = accepted_before + accepted, proposed_before + proposed
        for stat, (accepted, proposed) in totals.items():
            shares[stat] = accepted / proposed
        return shares | self.hamiltonian.report() if self.hamiltonian else shares

    def _tune(self, state: GibbsState) -> tuple[GibbsState, bool]:
        """Learn from a tuning draw. Return the state, and whether it was moved or renumbered."""
        draw, tune = self._draw, self._tuning_draws
        # A metric holds for one numbering, so draws must be left to learn it again.
        aligned = self.alignment.record(state, draw, 2 * tune // 3 if self.hamiltonian else tune)
        if aligned is not None:
            state = aligned
            self.collapsed.tuning_draws.clear()
            self._late_draws.clear()
            if self.hamiltonian:
                self.hamiltonian.sampler.restart((tune - draw) * self.sweeps)
        if draw > tune // 3:
            self.collapsed.record(state)
            if self._wanted_sweeps is None:
                self._late_draws.append(state.parameters)
        if draw == tune:
            self.collapsed.learn()
            if self._wanted_sweeps is None:
                draws, width = np.array(self._late_draws), state.scratch.width.item()
                self.sweeps = learnt_sweeps(self.target, draws, width, bool(self.hamiltonian))
                self._late_draws = []
        return state, aligned is not None

    def _imputed(self, state: GibbsState) -> tuple[Values, float]:
        """The state's values with the missing readings drawn, and the log density of those.

        Every move integrates them out, so the draws need not go back into the state.
        """
        values = self.target.values(state)
        return values, sum(missing.redraw(values, self.rng) for missing in self.imputers)

    def _write(self, point: Values, values: Values, others: list[Variable]) -> Values:
        """The point with the step's own variables, and these others, at `values`."""
        point = point | self._forward.to_point(values)
        if self.hamiltonian and self.state:
            position = self.hamiltonian.point_at(self.state).position
            point |= self.hamiltonian.density.layout.unflatten(position.copy())
        if rest := others + self.target.spec.missing:
            point |= self.target.transformed.to_point(rest, values)
        self._written = [point[name].tobytes() for name in self.var_names]
        return point

    def _sample_stats(
        self, state: GibbsState, point: Values, values: Values, imputed_density: float
    ) -> dict[str, Any]:
        """All but the acceptances. docs/sampling.md defines them."""
        others, other_jacobians = None, self._jacobian(point, values)
        if self.hamiltonian:
            details = self.hamiltonian.point_at(state).details
            others = float(details.other_priors)
            other_jacobians += float(details.jacobian)
        prior, jacobian = self.target.log_prior(state, others)
        joint = self.target.log_path_and_readings(state) + prior
        log_likelihood = np.nan
        if self._draws_whole_path:
            log_likelihood = with_log_likelihood(self.target, state).log_likelihood
        kept = self._draw - self._tuning_draws
        compared = kept > 0 and kept % DRIFT_INTERVAL == 0
        return {
            "lp": joint + imputed_density + jacobian + other_jacobians,
            "log_joint": joint,
            "log_marginal": log_likelihood + prior + jacobian,
            "n_stays": state.counts.n_stays,
            "n_states": np.count_nonzero(state.counts.visited),
            "near_cap": bool(state.counts.longest_stay >= self._near_cap),
            **self.alignment.stats(state, compared),
        }

    @property
    def _snapshot(self) -> Snapshot | None:
        """The parameters, path and width of tables, from which the rest of `state` follows."""
        if self.state is None:
            return None
        return self.state.parameters, self.state.path, self.state.scratch.width.item()

    @_snapshot.setter
    def _snapshot(self, snapshot: Snapshot | None) -> None:
        self.state = None
        if snapshot is not None:
            parameters, path, width = snapshot
            values = self.target.layout.unflatten(parameters) | {self.target.spec.path.name: path}
            self.state = self.target.new_state(values)
            self.state.scratch.width[0] = width


def _stay_near_cap(target: Target) -> float:
    """The length from which a stay is `near_cap`; infinite if the cap cannot be at fault."""
    term, chain = target.chain_term, target.chain_term.example
    is_fixed_table = "table" in term.pools and "table" not in term.learnt
    if is_fixed_table or chain.cap >= longest_sequence(chain.bounds):
        return np.inf
    return 0.9 * chain.cap


def _flattened(steps: Any) -> list[Any]:
    """The samplers within ``step=``."""
    if isinstance(steps, CompoundStep):
        steps = steps.methods
    if isinstance(steps, list | tuple):
        return [step for nested in steps for step in _flattened(nested)]
    return [steps] if isinstance(steps, BlockedStep) else []


def _before_assignment(arguments: Arguments) -> None:
    """Tell each of our steps within ``step=`` of the running call, before its chains part."""
    model = model_being_assigned()
    if model is None or not free_paths(model):
        return
    steps = _flattened(arguments["step"])
    for step in steps:
        if isinstance(step, SemiMarkovGibbs):
            call = running_sample_call()
            step._cede({v for other in steps if other is not step for v in other.vars}, call)
            step._prepare(call)


# First in the list, because a tie for a Dirichlet or Gamma variable goes to the earliest.
STEP_METHODS.insert(0, SemiMarkovGibbs)
# PyMC calls no method of a step that was built earlier until each chain has its own process.
before("pymc.sampling.mcmc.assign_step_methods", _before_assignment)
