"""Start a worker with the right Python and threads, and read its answer."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import PEERS, ROOT, VERSIONS, interpreter

# A folder of real data, if there is one.
RECORDINGS = os.environ.get("RECORDINGS") and os.path.abspath(os.environ["RECORDINGS"])


def call(side, function, *arguments, cores=1, **environment):
    """Run `benchmarks.sides.<side>.<function>`, which is in a peer's environment if so named."""
    peer = next((x for x in VERSIONS if side.replace("_", "-").startswith(f"with-{x}")), None)
    python = interpreter(peer) if peer else sys.executable
    threads = ("OMP", "OPENBLAS", "MKL", "NUMBA")
    settings = os.environ | {f"{library}_NUM_THREADS": "1" for library in threads}
    settings |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(PEERS / "bytecode")}
    settings |= {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu", "MPLBACKEND": "Agg"}
    # The worker's path ends with the checkout, so that another PYTHONPATH can supply the package.
    first = [environment.pop("PYTHONPATH")] if "PYTHONPATH" in environment else []
    settings |= {"PYTHONPATH": os.pathsep.join([*first, str(ROOT)])}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "result.json")
        job = [side, function, json.dumps(arguments), str(cores), output]
        command = [python, "-m", "benchmarks.worker", *job]
        subprocess.run(command, cwd=folder, env=settings | environment, check=True)
        return json.loads(output.read_text())
