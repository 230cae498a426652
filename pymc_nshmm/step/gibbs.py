"""The step method that PyMC sees."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.graph.basic import Variable

from pymc_nshmm.checks import require_count
from pymc_nshmm.inference import FIRST_WIDTH, longest_sequence
from pymc_nshmm.randomness import Randomness
from pymc_nshmm.spec.dependence import value_parents
from pymc_nshmm.spec.evaluate import Values
from pymc_nshmm.step.acceptance import NOTHING_PROPOSED, Acceptance
from pymc_nshmm.step.assignment import claims, take_plan
from pymc_nshmm.step.call import Call
from pymc_nshmm.step.compound import take_place
from pymc_nshmm.step.jacobian import Jacobian
from pymc_nshmm.step.moves.collapsed_metropolis import Glide
from pymc_nshmm.step.sampler import MOVES, Sampler
from pymc_nshmm.step.starts.starts import Starts
from pymc_nshmm.step.state import GibbsState
from pymc_nshmm.step.storage import check_storage, check_sweeps
from pymc_nshmm.step.updates.conjugate import Conjugate
from pymc_nshmm.step.updates.missing import imputer
from pymc_nshmm.step.writer import Writer
from pymc_nshmm.upstream.frames import arguments_of

# Up to these numbers of steps times states, a draw gets a second and a third sweep.
CHEAP_TABLES = (30_000, 5_000)
# Comparing a path with the pivot costs a pass over it, so only some draws are compared.
DRIFT_INTERVAL = 20


class SemiMarkovGibbs(BlockedStep):
    """Gibbs sampling of a hidden path, and of every parameter with an exact update given it.

    `pm.sample` assigns it by itself, and gives any other variable to PyMC's own samplers. To
    set its options, pass an instance as ``step=``, or ``semi_markov_gibbs={"sweeps": 10}``.
    Wherever it is listed, it finds each chain's start before they run, and ends each draw.

    Parameters
    ----------
    vars : list of variables, optional
        By default all that it can update.
    moves : sequence of str
        Any of "path" (the whole path at once), "site" (each step given the others), "segment"
        (each stay's state, with its boundaries held) and "swap" (two states trade all their
        parameters, which matters where priors tell them only weakly apart).
    sweeps : int, optional
        Sweeps per stored draw. By default 3 if steps times states is at most 5,000, 2 if it is at
        most 30,000, and else 1. The first draws conjugate parameters afresh; the others overrelax
        them (Adler 1981): they reflect them across their conditional distribution, to mix faster.
    search : bool
        Whether each chain first looks for a good mode, and numbers its states like the others.
        Variables with `initvals` keep them.

    Examples
    --------
    >>> with model:
    ...     idata = pm.sample(step=ns.SemiMarkovGibbs(moves=["site", "segment"]))
    """

    name = "semi_markov_gibbs"
    default_blocked = True
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "lp": (float, []),
        "log_joint": (float, []),
        "log_marginal": (float, []),
        "n_stays": (int, []),
        "near_cap": (bool, []),
        "labels_drifted": (float, []),
    } | {name: (float, []) for name in NOTHING_PROPOSED}
    _state_class = GibbsState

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
        if not set(self.moves) - {"swap"} or not set(self.moves) <= set(MOVES):
            raise ValueError(
                f"`moves` must be some of {MOVES}, and not only a swap, but is {moves!r}."
            )
        if sweeps is not None:
            require_count(sweeps, "sweeps", 1)
        self.model = pm.modelcontext(model).root
        self._wanted = [vars] if isinstance(vars, Variable | str) else vars
        self._sweeps, self._searches = sweeps, search
        if pytensor.config.floatX != "float64":
            warnings.warn(
                "Conjugate updates need float64, so parameters go to NUTS, which is far slower. "
                'Set pytensor.config.floatX = "float64" before building the model.',
                stacklevel=2,
            )
        self._build()
        self.setup_chain(np.random.default_rng(rng), 0, 0)
        self._join_call()

    @property
    def vars(self) -> list[Variable]:
        # The one thing that every `pm.sample` reads, in its own process, of a step built earlier.
        self._join_call()
        return self._vars

    @property
    def sampling_state(self) -> GibbsState:
        return super().sampling_state

    @sampling_state.setter
    def sampling_state(self, state: GibbsState) -> None:
        BlockedStep.sampling_state.fset(self, state)
        self.sampler.random = Randomness(self.rng, self.sampler.random.stream)

    def _join_call(self) -> None:
        """Do once what the chains of a `pm.sample` call share."""
        arguments = arguments_of("sample")
        if "rngs" not in arguments or (self._call and self._call.rngs is arguments["rngs"]):
            return
        if not self.sampler.plan.likelihood.is_current():
            self._build()
        check_sweeps(self.sampler.plan, arguments, self.moves)
        check_storage(self.sampler.plan, arguments)
        call = Call(arguments, self.model)
        self.starts = Starts(self.sampler, call, self._searches and self.moves_path)
        self._call: Call | None = call

    def _build(self) -> None:
        model, plan = self.model, take_plan(self.model)
        spec = plan.spec
        wanted = [
            model[v] if isinstance(v, str) else model.values_to_rvs.get(v, v)
            for v in self._wanted or plan.variables
        ]
        if strangers := [str(v) for v in wanted if v not in plan.variables]:
            raise ValueError(
                f"`vars` holds {', '.join(strangers)}, for which SemiMarkovGibbs has no exact "
                "update. Leave them out, and PyMC's own samplers take them."
            )
        self.owned = [v for v in model.free_RVs if v in wanted + spec.missing + plan.determined]
        self.others = [v for v in model.free_RVs if v not in self.owned]
        # Their bounds, and so their transformed values, may move with the path.
        self._latent = [v for v in self.others if v in spec.dependents]
        self._vars = [model.rvs_to_values[v] for v in self.owned]
        self.var_names = tuple(v.name for v in self._vars)
        self.sampler = Sampler(plan)
        self.updates = plan.updates(self.owned)
        self.imputers = [imputer(variable, spec) for variable in spec.missing]
        self.moves_path = spec.path in self.owned
        self.sweeps = self._sweeps or 1 + sum(self.sampler.table.size <= n for n in CHEAP_TABLES)
        self._call, self.starts = None, Starts(self.sampler, None)
        self._writer = Writer([v for v in self.owned if v not in spec.missing], model)
        self._jacobian = Jacobian(plan)
        self._rates = [u for u in self.updates if isinstance(u, Conjugate) and u.proposed]
        names = [variable.name for update in self.updates for variable in update.variables]
        self.glide = Glide(
            names if self.moves_path and "path" in self.moves else [], self._writer.can_hold
        )
        p = plan.chain.p
        learnt = "table" not in plan.chain.pools or any(
            map(value_parents, ([source.root] for source in plan.chain.pools["table"].sources))
        )
        self._near_cap = 0.9 * p.cap if learnt and p.cap < longest_sequence(p.bounds) else np.inf

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if claims(var) else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if not self.sampler.plan.likelihood.is_current():
            self._build()
        self.sampler.random, self.sampler.width = Randomness.of(self.rng), FIRST_WIDTH
        self.tune, self._tuning_draws = tune > 0, tune
        self._chain = self._call.chain_of(self.rng) if self._call else 0
        self._draw = 0
        # The step's own variables as it last wrote them; empty until the chain has started.
        self._written: list[bytes] = []
        self.glide.seen, self.glide.directions = [], []
        take_place(self)

    def start(self, point: Values) -> Values:
        """Return where the chain starts, given PyMC's initial point; later, the point itself."""
        if self._written:
            return point
        values = self.sampler.symmetry.transformed.from_point(self.model.free_RVs, point, {})
        self.starts.check_path(values)
        self.sampler.load(self.starts.begin(values, self._chain))
        self._impute()
        return self._write(point, self.others)

    def step(self, point: Values) -> tuple[Values, list[dict[str, Any]]]:
        point = self.start(point)
        self._read(point)
        acceptance, likelihood = Acceptance(), np.nan
        for sweep in range(self.sweeps):
            likelihood = self._sweep(sweep, acceptance)
        shares = acceptance.shares()
        renumbered = shares["swap_acceptance"] > 0
        self._draw += 1
        if self._draw <= self._tuning_draws:
            renumbered |= self._tune()
        imputed = self._impute()
        point = self._write(point, self.others if renumbered else self._latent)
        return point, [self._statistics(point, likelihood, imputed) | shares]

    def _read(self, point: Values) -> None:
        sampler, transformed = self.sampler, self.sampler.symmetry.transformed
        if self._written != [point[name].tobytes() for name in self.var_names]:
            values = transformed.from_point(self.model.free_RVs, point, {})
            self.starts.check_path(values)
            sampler.load(values)
        elif self.others:
            sampler.values = transformed.from_point(self.others, point, sampler.values)
            if self.moves_path:
                sampler.chain.read(sampler.values)
            else:
                sampler.load(sampler.values)  # another sampler has moved the path

    def _sweep(self, sweep: int, acceptance: Acceptance) -> float:
        """Return the log-likelihood with the path summed out; NaN without the "path" move."""
        sampler, likelihood = self.sampler, np.nan
        # One fresh sweep a draw keeps the tails mixing, which reflections alone would not.
        sampler.update(self.updates, overrelax=sweep > 0)
        if self.updates or sweep == 0:
            sampler.read()
        for update in self._rates:
            acceptance.add("duration", update.accepted, update.proposed)
        for move in self.moves if self.moves_path else ():
            if move == "path":
                likelihood = sampler.draw_path()
                if self.glide.directions:
                    moved, likelihood = self.glide.move(sampler, likelihood)
                    acceptance.add("glide", moved)
            elif move != "swap":
                acceptance.add(move, sampler.move_locally(move))
            elif (swapped := sampler.swap()) is not None:
                acceptance.add(move, swapped)
                if swapped and not np.isnan(likelihood):
                    likelihood = sampler.log_likelihood()
        return likelihood

    def _impute(self) -> float:
        return sum(missing.redraw(self.sampler.values, self.rng) for missing in self.imputers)

    def _write(self, point: Values, others: list[Variable]) -> Values:
        """The point with the step's own variables, and some of the others, as they now are."""
        sampler = self.sampler
        point = point | self._writer.to_point(sampler.values)
        if changed := others + sampler.spec.missing:
            point |= sampler.symmetry.transformed.to_point(changed, sampler.values)
        self._written = [point[name].tobytes() for name in self.var_names]
        return point

    def _tune(self) -> bool:
        """Note a tuning draw. True if the states were renumbered."""
        renumbered = self.starts.align(self._draw, self._tuning_draws)
        if renumbered:
            self.glide.seen.clear()
        if self._draw > self._tuning_draws // 3:
            self.glide.watch(self.sampler.values)
        if self._draw == self._tuning_draws:
            self.glide.learn()
        return renumbered

    def _statistics(self, point: Values, likelihood: float, imputed: float) -> dict[str, Any]:
        sampler, kept = self.sampler, self._draw - self._tuning_draws
        prior, jacobian = sampler.log_prior()
        compared = kept > 0 and kept % DRIFT_INTERVAL == 0
        joint = sampler.log_path_and_readings() + prior
        return {
            "lp": joint + imputed + jacobian + self._jacobian(point, sampler.values),
            "log_joint": joint,
            "log_marginal": likelihood + prior + jacobian,
            "n_stays": sampler.chain.n_stays,
            "near_cap": bool(sampler.chain.longest_stay >= self._near_cap),
            "labels_drifted": float(self.starts.has_drifted()) if compared else np.nan,
        }


# First in the list, because a tie for a Dirichlet or Gamma variable goes to the earliest.
STEP_METHODS.insert(0, SemiMarkovGibbs)
