"""Bayesian hidden semi-Markov models in PyMC."""

from pymc_nshmm.builder import build_model, with_data
from pymc_nshmm.calls import watch_pymc
from pymc_nshmm.chain import Chain
from pymc_nshmm.distributions import InverseWishart, MarkovChain, SemiMarkovChain, TransitionWeights
from pymc_nshmm.many import sample_many
from pymc_nshmm.many.comparison import compare_states
from pymc_nshmm.plots.canvas import state_colors
from pymc_nshmm.plots.comparison import plot_comparison
from pymc_nshmm.plots.dynamics import plot_durations, plot_transitions
from pymc_nshmm.plots.effects import plot_effects
from pymc_nshmm.plots.emissions import plot_emissions
from pymc_nshmm.plots.forecast import plot_forecast
from pymc_nshmm.plots.residuals import plot_residuals
from pymc_nshmm.plots.states import plot_states
from pymc_nshmm.posterior.count import count_states
from pymc_nshmm.posterior.effects import effects
from pymc_nshmm.posterior.forecast import forecast
from pymc_nshmm.posterior.labels import relabel
from pymc_nshmm.posterior.live import LiveFilter
from pymc_nshmm.posterior.refit import refit
from pymc_nshmm.posterior.remaining import remaining_time
from pymc_nshmm.posterior.residuals import pseudo_residuals
from pymc_nshmm.posterior.saving import load, save
from pymc_nshmm.posterior.scores import compute_log_likelihood, one_step_scores
from pymc_nshmm.posterior.states import most_likely_path, sample_states, state_probabilities
from pymc_nshmm.posterior.stay_check import check_stays
from pymc_nshmm.posterior.stay_lengths import stay_distributions
from pymc_nshmm.posterior.stays import stays
from pymc_nshmm.posterior.transitions import transition_probabilities
from pymc_nshmm.spec.marginalize import marginalize
from pymc_nshmm.spec.model import Model
from pymc_nshmm.step import SemiMarkovGibbs

__all__ = [
    "Chain",
    "InverseWishart",
    "LiveFilter",
    "MarkovChain",
    "Model",
    "SemiMarkovChain",
    "SemiMarkovGibbs",
    "TransitionWeights",
    "build_model",
    "check_stays",
    "compare_states",
    "compute_log_likelihood",
    "count_states",
    "effects",
    "forecast",
    "load",
    "marginalize",
    "most_likely_path",
    "one_step_scores",
    "plot_comparison",
    "plot_durations",
    "plot_effects",
    "plot_emissions",
    "plot_forecast",
    "plot_residuals",
    "plot_states",
    "plot_transitions",
    "pseudo_residuals",
    "refit",
    "relabel",
    "remaining_time",
    "sample_many",
    "sample_states",
    "save",
    "state_colors",
    "state_probabilities",
    "stay_distributions",
    "stays",
    "transition_probabilities",
    "with_data",
]

watch_pymc()
