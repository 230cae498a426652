"""Numba on arrays, one algorithm per file. Nothing here checks its input or knows of PyMC.

Start with `reference.py`, which holds every pass in plain numpy as docs/formulas.md writes it.
That page also states what the tuned passes guarantee, and lists the papers cited here.

`fast/` holds the tuned passes, which only `inference/` calls from above:

=================  ==========================================================================
Inputs             `parameters`; `tables`, built from `durations`, `tails` and `tail_sums`
Forward pass       `forward` runs `forward_markov` or `forward_semi_markov` to fill `messages`;
                   they use `entries`, `window`, `pruning`, `first_stay` and `log_sums`
Backward pass      `smoother` runs `backward_scaled` or `backward_extended`; `gradient`
Paths              `sample_path`, `viterbi`, `simulate`, `local_moves`; `counts` of a path
After the data     `filter_state` of the running stays; `simulate_forward`, `scores`
PyTensor's Ops     `densities`
Arithmetic         `wide`, `matvec`, `convolution`, `polynomials`, `padding`, `draws`
Sizes              `memory` refuses what would not fit
=================  ==========================================================================

`switching/` holds the passes of a chain with `log_odds`, and maps its own files.

`feed/` takes the running stays one step on under many draws at once, for live feeds.

`conjugate/` holds what the parameter updates need, in plain floats: `emissions` and `gaussian` for
tables and sufficient statistics, `variates` for draws, and `duration_moves`.

`collapsed/` holds the one recursion of the search for modes: `segment`, a Viterbi pass.

`hierarchy/` updates the top level of an HDP, and `trials/` reads a path as trials to leave or stay.

`jit.py` says how all of them compile. What leans on numba's internals is in `upstream/`: `simd` for
vectors of eight floats, and `linkage` for calls between kernels.

Shapes use T steps in S sequences, N states, G groups, A ages that `weights` tells apart, and D
columns of a duration table. These arguments mean the same everywhere:

=================  ==========================================================================
`p`, `m`           The `Parameters` and the `Messages`
`start`, `stop`    A sequence's first step, and one past its last
`low`, `high`      The same for a part of it, such as a time block
`g`                A group: an index into a leading G axis
`kind`             A row of a duration table: PMF, SURVIVAL or RESIDUAL
`at`               A position in a flattened array
`draw`             A uniform number in (0, 1)
=================  ==========================================================================
"""
