"""Rows of figures, and their place in the docs."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.peers import ROOT, VERSIONS

# These sections time what a user waits for, and are written to the page on performance.
WHOLE_CALLS = (
    "jobs",
    "labelled",
    "feeds",
    "startup",
    "student",
    "million",
    "default",
    "cores",
    "many",
)
START, END = "<!-- figures: start -->", "<!-- figures: end -->"
HEADER = "| Section | Work | Ours | Beside | Ratio |\n" + "|---" * 5 + "|"


def number(value):
    return f"{float(f'{value:.3g}'):,.10g}"


def duration(seconds):
    unit, size = next(
        (unit, size)
        for unit, size in (("h", 3600), ("s", 1), ("ms", 1e-3), ("µs", 1e-6))
        if seconds >= size or unit == "µs"
    )
    return f"{number(seconds / size)} {unit}"


def memory(size):
    return f"{number(size / 1e9)} GB" if size >= 1e9 else f"{number(size / 1e6)} MB"


def figure(work, ours, target="", met=None):
    """A row with nothing beside it."""
    return work, ours, "", "", target, {True: "met", False: "**missed**", None: ""}[met]


def versus(work, ours, other, seconds, *, faster=None, within=None):
    """Two times. The target is to be `faster` times as fast, or `within` that many as slow."""
    speed = seconds / ours
    ratio = f"{number(speed)}× faster" if speed >= 1 else f"{number(1 / speed)}× slower"
    target, met = "", None
    if faster:
        target, met = f"{faster}× faster", speed >= faster
    elif within:
        target, met = "no slower" if within == 1 else f"within {within}×", speed * within >= 1
    verdict = figure(work, ours, target, met)[4:]
    return work, duration(ours), f"{other}: {duration(seconds)}", ratio, *verdict


def lines(section, rows):
    return [f"| {' | '.join((section, *row))} |" for row in rows]


def setting():
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    ours = {name: version(name) for name in ("pymc", "pytensor", "numba", "numpy")}
    libraries = ", ".join(f"{name} {release}" for name, release in (ours | VERSIONS).items())
    return (
        f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}. "
        f"Python {platform.python_version()}, {libraries}."
    )


def write(section, rows, order):
    """Replace one section's rows. The others stay, unless their hardware or versions differ.

    Targets and verdicts are printed, and not written.
    """
    page = ROOT / "docs" / ("performance.md" if section in WHOLE_CALLS else "benchmarks.md")
    rows = [row[:4] for row in rows]
    before, rest = page.read_text(encoding="utf-8").split(START)
    old, after = rest.split(END)
    kept = old.splitlines() if setting() in old else []
    body = []
    for name in order:
        earlier = [line for line in kept if line.startswith(f"| {name} |")]
        body += lines(name, rows) if name == section else earlier
    block = "\n".join([START, setting(), "", HEADER, *body, "", END])
    page.write_text(before + block + after, encoding="utf-8")
