"""dynamax's plain HMM, compiled together with its emissions and mapped over sequences."""

from functools import partial

import jax
import jax.numpy as jnp
from dynamax.hidden_markov_model import inference

from benchmarks.sides.answers import free_parameters, time_passes
from benchmarks.workloads import WORKLOADS, is_symbolic


def _passes(w):
    def over_sequences(function, parameters, y):
        logits, emission = parameters

        def one(readings):
            if is_symbolic(w):
                table = jax.nn.log_softmax(emission).T[readings]
            else:
                table = jax.scipy.stats.norm.logpdf(readings[:, None], emission).sum(axis=-1)
            return function(jnp.asarray(w.initial), jax.nn.softmax(logits), table)

        return one(y[0]) if len(y) == 1 else jax.vmap(one)(y)

    def likelihood(parameters, y):
        terms = over_sequences(
            lambda *hmm: inference.hmm_filter(*hmm).marginal_loglik, parameters, y
        )
        return terms.sum()

    def gradient(parameters, y):
        return jax.tree.leaves(jax.value_and_grad(likelihood)(parameters, y))

    def path_draw(*hmm):
        return inference.hmm_posterior_sample(jax.random.key(0), *hmm)[1]

    functions = {
        "likelihood": likelihood,
        "smoother": partial(over_sequences, lambda *h: inference.hmm_smoother(*h).smoothed_probs),
        "Viterbi": partial(over_sequences, inference.hmm_posterior_mode),
        "path draw": partial(over_sequences, path_draw),
        "gradient": gradient,
    }
    y = w.y.reshape(len(w.lengths), w.lengths[0], *w.y.shape[1:])
    inputs = jax.device_put((free_parameters(w), y))
    return {
        name: lambda compiled=compiled: jax.block_until_ready(compiled(*inputs))
        for name, compiled in zip(functions, map(jax.jit, functions.values()), strict=True)
    }


def passes(names):
    return {name: time_passes(_passes(WORKLOADS[name]())) for name in names}
