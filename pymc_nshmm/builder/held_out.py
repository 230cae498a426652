"""Which steps of a built model to hold out, and the same model without them."""

from dataclasses import replace

import numpy as np

from pymc_nshmm.builder.recipe import Built

# From this many sequences on, whole ones are held out.
MANY_SEQUENCES = 10


def default_split(built: Built) -> str:
    """Whether to hold out whole "sequences", or the "ends" of all of them."""
    recipe, n_sequences = built.recipe, len(built.timeline.lengths)
    can_leave = recipe.dynamics.allowed.any(axis=1)
    if n_sequences > 1 and can_leave.any() and not can_leave.all():
        return "sequences"  # a chain that is absorbed has states that only the ends show
    # Without its start, a fit would know nothing of a subject's own effects.
    has_own_effects = any(s.is_id for s in recipe.summaries.values()) or recipe.dynamics.group
    return "sequences" if n_sequences >= MANY_SEQUENCES and not has_own_effects else "ends"


def held_out_steps(built: Built, share: float, split: str) -> np.ndarray:
    """(T,) a mask of this share of the sequences, evenly spaced, or of the end of each."""
    lengths = built.timeline.lengths
    if split == "ends":
        fitted = np.maximum(np.rint((1 - share) * lengths), 1)
        return built.timeline.positions >= np.repeat(fitted, lengths)
    if len(lengths) == 1:
        raise ValueError('split="sequences" needs several sequences. Use split="ends".')
    count = int(np.clip(round(share * len(lengths)), 1, len(lengths) - 1))
    chosen = (2 * np.arange(count) + 1) * len(lengths) // (2 * count)
    return np.repeat(np.isin(np.arange(len(lengths)), chosen), lengths)


def without_steps(built: Built, held_out: np.ndarray) -> Built:
    """The recipe on the other steps. It keeps the priors, categories and knots of all the data."""
    timeline, kept = built.timeline, ~held_out
    lengths = np.add.reduceat(kept.astype(np.int64), np.cumsum(timeline.lengths) - timeline.lengths)
    # A sequence that is cut short is still running.
    is_whole = lengths == timeline.lengths
    ends = tuple(end if is_whole[s] else None for s, end in enumerate(timeline.ends) if lengths[s])
    shorter = replace(
        timeline,
        index=timeline.index[kept],
        lengths=lengths[lengths > 0],
        ids=None if timeline.ids is None else timeline.ids[lengths > 0],
        rows=timeline.rows[kept],
        ends=ends,
    )
    return replace(
        built,
        timeline=shorter,
        values={name: values[kept] for name, values in built.values.items()},
        known=None if built.known is None else built.known[kept],
    )
