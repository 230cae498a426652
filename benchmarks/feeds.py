"""Live feeds, beside the last release under the same posterior draws."""

import tempfile
from pathlib import Path

from benchmarks import peers
from benchmarks.agreement import same_numbers
from benchmarks.launch import call
from benchmarks.table import figure, memory, versus

UNITS = 1000


def feeds(quick):
    for states, channels in [(4, 3), (3, 1)][: 1 if quick else 2]:
        with tempfile.TemporaryDirectory() as folder:
            arguments = states, channels, str(Path(folder, "draws.npz"))
            call("feeds", "fit", *arguments)
            ours = call("feeds", "fleet", *arguments, UNITS)
            released = call("feeds", "one_unit", *arguments, PYTHONPATH=peers.released())
        same_numbers("A feed", ours["result"], released["result"])
        size = f"{states} states, {channels} channel{'s' if channels > 1 else ''}, 100 draws"
        beside = "0.1.0", released["seconds"]
        yield versus(f"{size}: one `update`", ours["seconds"], *beside, faster=20)
        work = f"{size}: for each unit, one `update` of {UNITS:,}"
        yield versus(work, ours["per_unit"], *beside, faster=100)
        yield figure(f"{size}: a pickled feed of {UNITS:,} units", memory(ours["bytes"]))
