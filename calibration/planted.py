"""Realistic faults, each a replacement in one file, with the test that must catch it."""

from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    file: str  # under pymc_nshmm/
    right: str
    wrong: str
    test: str  # under tests/step/

    @property
    def interpreted(self) -> bool:
        """An edited kernel would recompile them all. Only the forward pass needs numba."""
        draws_path = "-path]" in self.test or self.test.startswith(PLAN)
        return self.file.startswith("kernels/") and not draws_path


MOVE = "test_moves.py::test_a_move_leaves_the_posterior_invariant"
DURATION = "test_conjugate.py::test_duration_parameters"
ONE_UPDATE = "test_conjugate.py::test_one_update_keeps_a_rates_posterior"
CHAIN = "test_conjugate.py::test_probabilities_of_the_chain"
READING = "test_conjugate.py::test_parameters_of_the_readings"
JOINT = "test_joint_distribution.py::test_sweeps_keep_the_joint_distribution"
PLAN = "test_conjugacy.py::test_claims_table_density_and_means"
GLIDES = "test_collapsed_metropolis.py::test_glides_alone_match_quadrature"
EXACT = "test_nuts.py::test_a_transition_keeps_exact_draws_exact"
DENSITY = "test_hamiltonian.py::test_the_density_is_pymcs_summed_over_paths"

FAULTS = [
    Fault(
        "The paper's segment update: a stay may merge with its neighbour",
        "kernels/fast/local_moves.py",
        """            if low > start:
                masses[path[low - 1]] = 0.0
            if high < stop:
                masses[path[high]] = 0.0
""",
        "",
        f"{MOVE}[plain-segment]",
    ),
    Fault(
        "The paper's Gamma draw of a duration rate, never rejected",
        "kernels/conjugate/duration_moves.py",
        "if math.log(next_uniform(stream)) < gain + back:",
        "if math.log(next_uniform(stream)) < np.inf:",
        f"{DURATION}[single_stay]",
    ),
    Fault(
        "The ratio for a duration rate lacks the density of its proposal",
        "kernels/conjugate/duration_moves.py",
        "< gain + back:",
        "< gain:",
        f"{ONE_UPDATE}[complete_shifted_and_capped-True]",
    ),
    Fault(
        "The last stay is counted as complete",
        "kernels/fast/counts.py",
        "kind = RESIDUAL if unseen_start else SURVIVAL",
        "kind = SURVIVAL if unseen_start else PMF",
        f"{DURATION}[single_stay]",
    ),
    Fault(
        "Survival is off by one age: P(stay > d) for P(stay >= d)",
        "kernels/fast/durations.py",
        """        survival = plus(survival, masses[d])
        table[SURVIVAL, d] = survival
""",
        """        table[SURVIVAL, d] = survival
        survival = plus(survival, masses[d])
""",
        f"{DURATION}[single_capped_stay]",
    ),
    Fault(
        "Backward sampling reads the exit weights of one age too many",
        "kernels/fast/sample_path.py",
        "stays.ages[k], state, following)",
        "stays.ages[k] + 1, state, following)",
        f"{MOVE}[by_age-path]",
    ),
    Fault(
        "Truncated durations are not renormalised",
        "kernels/fast/durations.py",
        "normaliser = survival",
        "normaliser = 1.0",
        f"{DURATION}[rate_near_the_cap]",
    ),
    Fault(
        "Stays are scored as if none could have been shorter than the minimum",
        "kernels/fast/durations.py",
        "log_between(log_tails(family, a, b, float(first - shift)), top)",
        "log_between((-np.inf, 0.0), top)",
        f"{DURATION}[weibull_scale_above_a_minimum]",
    ),
    Fault(
        "An ongoing first stay is not divided by the mean stay",
        "kernels/fast/counts.py",
        "stays[g, state, RESIDUAL, 0] -= 1",
        "pass",
        f"{DURATION}[ongoing]",
    ),
    Fault(
        "The slice step lacks the Jacobian of the logarithm",
        "kernels/conjugate/duration_moves.py",
        "density = entry.shape * log_value",
        "density = (entry.shape - 1) * log_value",
        f"{DURATION}[gamma_rate]",
    ),
    Fault(
        "A table of durations ignores the stays that are cut off",
        "kernels/conjugate/duration_moves.py",
        "range(int(stays[g, i, SURVIVAL, d]))",
        "range(0)",
        f"{CHAIN}[table]",
    ),
    Fault(
        "The site update forgets the stay that follows",
        "kernels/fast/local_moves.py",
        "if after >= 0:",
        "if False:",
        f"{MOVE}[plain-site]",
    ),
    Fault(
        "Transitions are counted from column to row",
        "step/chain_term.py",
        "counts = tables.weights",
        "counts = tables.weights.mT",
        f"{JOINT}[durations]",
    ),
    Fault(
        "A Gamma prior's scale is taken for its rate",
        "step/updates/priors.py",
        "lambda shape, scale: [shape, 1 / scale]",
        "lambda shape, scale: [shape, scale]",
        f"{JOINT}[paper]",
    ),
    Fault(
        "A variance gains one degree of freedom too many per reading",
        "step/updates/priors.py",
        "sufficient_statistics / 2",
        "sufficient_statistics / [[1], [2]]",
        f"{READING}[variance]",
    ),
    Fault(
        "Bartlett's factor has equal degrees of freedom",
        "step/updates/priors.py",
        "- np.arange(p)",
        "- np.zeros(p)",
        "test_conjugate.py::test_matrices[covariance]",
    ),
    Fault(
        "A missing channel is filled with its mean when a covariance is drawn",
        "spec/emissions/gaussian.py",
        "np.where(absent, means + errors,",
        "np.where(absent, means,",
        "test_conjugate.py::test_matrices[missing_channels]",
    ),
    Fault(
        "A jump between modes leaves out its Jacobian",
        "step/moves/mode_jump.py",
        "< gain + jacobian:",
        "< gain:",
        "test_modes.py::test_jumps_weigh_modes_exactly_even_if_their_shapes_are_misjudged",
    ),
    Fault(
        "Regression noise is scaled by the wrong power of the Cholesky factor",
        "kernels/conjugate/gaussian.py",
        "x[a] += noise[low + a] - _dot(root, at + 1, x,",
        "x[a] += noise[low + a] * root[at] ** 0.5 - _dot(root, at + 1, x,",
        f"{PLAN}[lag]",
    ),
    Fault(
        "The reflection of a Gamma variable is never rejected",
        "kernels/conjugate/variates.py",
        "if u < 1 + least or",
        "if True or",
        "test_overrelaxation.py::test_gammas[1.0-True]",
    ),
    Fault(
        "A Dirichlet row is overrelaxed at its mean scale, not a random one",
        "kernels/conjugate/variates.py",
        "scale = _gamma_variate(stream, shape) if",
        "scale = shape if",
        "test_overrelaxation.py::test_dirichlets[0-True]",
    ),
    Fault(
        "A mean stops half way to its reflection",
        "step/updates/means.py",
        "change += change",
        "pass",
        f"{READING}[slope]",
    ),
    Fault(
        "A Potential does not stop a conjugate update",
        "step/updates/conjugacy.py",
        "child in model.basic_RVs + model.potentials",
        "child in model.basic_RVs",
        f"{PLAN}[in_a_potential]",
    ),
    Fault(
        "The path is drawn from the emissions of the first sweep",
        "step/target.py",
        "table = self._log_emissions(values) if emissions else",
        "table = state.log_emissions if emissions else",
        f"{JOINT}[counts]",
    ),
    Fault(
        "A swap of states ignores the priors",
        "step/moves/swap.py",
        "target.log_joint(proposal) - target.log_joint(state)",
        "target.log_path_and_readings(proposal) - target.log_path_and_readings(state)",
        "test_moves.py::test_a_move_keeps_parameters_and_path_jointly[swap-prior]",
    ),
    Fault(
        "A glide ignores the priors",
        "step/moves/collapsed_metropolis.py",
        "return state.log_likelihood + self.target.log_prior(state).density",
        "return state.log_likelihood",
        GLIDES,
    ),
    Fault(
        "A glide is never rejected",
        "step/moves/collapsed_metropolis.py",
        "self._log_density(proposal) > threshold",
        "self._log_density(proposal) > -np.inf",
        "test_collapsed_metropolis.py::test_calibration_where_tuning_learns_a_glide",
    ),
    Fault(
        "A glide adds the Jacobian of a transform that it does not use",
        "step/moves/collapsed_metropolis.py",
        "self.target.log_prior(state).density",
        "sum(self.target.log_prior(state))",
        GLIDES,
    ),
    Fault(
        "A rejected glide keeps the proposal's path",
        "step/moves/collapsed_metropolis.py",
        "accepted=1, proposed=1)",
        "accepted=1, proposed=1)\n            state = target.with_path(state, proposal.path)",
        GLIDES,
    ),
    Fault(
        "A step that was split is kept though it cannot be reversed",
        "step/hamiltonian/nuts.py",
        "for fewer in range(halvings):",
        "for fewer in range(0):",
        "test_nuts.py::test_every_step_that_is_taken_can_be_taken_back",
    ),
    Fault(
        "A trajectory's points are chosen without regard to their energy",
        "step/hamiltonian/nuts.py",
        "end.momentum, self.energy - end.energy, end)",
        "end.momentum, 0.0, end)",
        f"{EXACT}[normal]",
    ),
    Fault(
        "Centring an effect lacks its Jacobian",
        "step/hamiltonian/centring.py",
        "original.log_density - np.log(widths).sum()",
        "original.log_density",
        f"{EXACT}[centred]",
    ),
    Fault(
        "The density with the path summed out lacks the transforms' Jacobians",
        "step/hamiltonian/density.py",
        " + sum(jacobians.values())",
        "",
        DENSITY,
    ),
    Fault(
        "It leaves out readings whose parameters it does not move",
        "step/hamiltonian/density.py",
        "likelihood.add_to(table, values, False)",
        "pass",
        DENSITY,
    ),
    Fault(
        "The path is not drawn again after a move that summed it out",
        "step/moves/hamiltonian.py",
        "Outcome(redraw_path(target, state, random))",
        "Outcome(state)",
        "test_hamiltonian.py::test_the_move_keeps_parameters_and_path_jointly",
    ),
    Fault(
        "Durations are taken for conjugate under `log_odds`",
        "step/chain_term.py",
        " or chain.log_odds.size:",
        ":",
        "test_hamiltonian.py::test_log_odds_make_the_chain_non_conjugate_but_for_its_first_state",
    ),
]
