"""Whole jobs: a table of readings in, decoded states out."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import peers, workloads
from benchmarks.launch import RECORDINGS, call
from benchmarks.table import figure, versus


def _simulated(steps, states, channels):
    levels = np.tile(workloads.line(states), (channels, 1))
    means = np.random.default_rng(0).permuted(levels, axis=1)
    return workloads.gaussian(means.T, [steps], np.linspace(15, 40, states), 100)


def _datasets():
    """Each job's name, (T, C) readings, sequences' lengths and number of states."""
    for steps, states, channels in [(1_000, 3, 1), (5_000, 4, 3)]:
        yield "Simulated", _simulated(steps, states, channels).y, [steps], states
    if not RECORDINGS:
        return
    bee = pd.read_csv(f"{RECORDINGS}/bee_dance.csv").query("bee == 5")[["turn"]]
    yield "Bee 5", bee.to_numpy(), [len(bee)], 3
    activity = np.sqrt(pd.read_csv(f"{RECORDINGS}/actigraphy.csv")[["activity"]])
    yield "Actigraphy", activity.to_numpy(), [len(activity)], 2
    hearts = pd.read_csv(f"{RECORDINGS}/heart_sounds.csv")
    lengths = hearts.groupby("recording").size().to_numpy()
    yield "Heart sounds", hearts.filter(like="log_").to_numpy(), lengths, 4


def jobs(quick):
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder, "data.npz"))
        for name, y, lengths, states in list(_datasets())[: 1 if quick else None]:
            np.savez(file, y=y, lengths=lengths)
            ours, peer = (call(side, "decode", file, states) for side in ("jobs", "with_hmmlearn"))
            steps, channels = y.shape
            work = f"{name}, {steps:,} by {channels}, {states} states"
            yield versus(work, ours["seconds"], "hmmlearn", peer["seconds"], within=10)
            yield figure(f"{work}: least ESS, largest R̂", "{ess:,.0f}, {rhat:.3f}".format(**ours))


def labelled(quick):
    w, rows = _simulated(18_000, 4, 3), 8_000
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := str(Path(folder, "data.npz")), y=w.y, path=w.path)
        arguments = "jobs", "train_and_decode", file, rows, 100 if quick else 1000
        ours, released = call(*arguments), call(*arguments, PYTHONPATH=peers.released())
    assert abs(ours["right"] - released["right"]) < 0.005, "The two decode differently."
    work = "Fit 8,000 labelled rows of 3 channels and 4 states, and decode 10,000"
    yield versus(work, ours["seconds"], "0.1.0", released["seconds"], faster=10)
