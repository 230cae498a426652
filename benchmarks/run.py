"""Time pymc-nshmm beside its peers, and rewrite the tables of figures in the manual."""

import argparse
import os
import subprocess
import sys
import traceback
from time import perf_counter

from benchmarks import table
from benchmarks.launch import RECORDINGS
from benchmarks.sections import SECTIONS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="short runs, printed and not written")
    options = parser.parse_args()
    os.environ["BENCHMARK_QUICK"] = "1" if options.quick else ""
    failed = []
    for name in options.only:
        if name in ("real", "motion") and not RECORDINGS:
            print(f"{name} is left as it was: set RECORDINGS to the folder of its data.")
            continue
        start = perf_counter()
        try:
            rows = list(SECTIONS[name](options.quick))
        except AssertionError, subprocess.CalledProcessError:
            traceback.print_exc()
            failed.append(name)
            rows = [table.figure("A run failed, or the two sides disagreed", "")]
        print(*table.lines(name, rows), sep="\n")
        print(f"{name} took {perf_counter() - start:.0f} s", flush=True)
        if not options.quick:
            table.write(name, rows, SECTIONS)
    if failed:
        sys.exit(f"These sections failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
