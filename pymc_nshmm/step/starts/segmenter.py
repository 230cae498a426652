"""Cut a series into stays, given log emissions and a cost for each switch."""

from typing import NamedTuple

import numpy as np

from pymc_nshmm.kernels.collapsed.segment import best_segmentation


class Segmenter(NamedTuple):
    """What the search keeps of the chain's structure while it has no durations to go by."""

    bounds: np.ndarray  # (S + 1,) where each sequence starts, and then T
    minimum: int  # the shortest stay, but for a last one and an ongoing first one
    ongoing: bool

    def best_path(
        self, table: np.ndarray, costs: np.ndarray | float, first_costs: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """The (T,) path with the largest sum of a (T, K) `table`, less its costs.

        `costs` broadcast to (K, K) switches, and `first_costs` to (K,) first states.
        """
        n_steps, n = table.shape
        path = np.empty(n_steps, np.int64)
        best_segmentation(
            np.ascontiguousarray(table, float),
            self.bounds,
            np.full((n, n), costs, float),
            np.full(n, first_costs, float),
            self.ongoing,
            np.empty((self.minimum + 2, n)),
            np.empty((2, n_steps, n), np.int32),
            path,
        )
        return path

    def stays(self, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first step of each stay in a (T,) path, and one past its last."""
        is_edge = np.zeros(len(path) + 1, bool)
        is_edge[1:-1] = path[1:] != path[:-1]
        is_edge[self.bounds] = True
        edges = np.flatnonzero(is_edge)
        return edges[:-1], edges[1:]
