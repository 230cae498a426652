"""Call one function of `benchmarks.sides` in a new process, under any peer's Python."""

import importlib
import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    side, function, arguments, cores, output = sys.argv[1:]
    if hasattr(os, "sched_setaffinity"):  # XLA has no dependable switch for its threads
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-int(cores) :])
    module = importlib.import_module("benchmarks.sides." + side)
    result = getattr(module, function)(*json.loads(arguments))
    Path(output).write_text(json.dumps(result, default=lambda array: array.tolist()))
