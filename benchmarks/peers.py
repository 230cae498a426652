"""Install each peer in an environment of its own, under ``.peers/``."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".peers"
VERSIONS = {"dynamax": "1.0.3", "hmmlearn": "0.3.3", "pymc-extras": "0.15.1", "pyhsmm": "0.1.7"}
RELEASE = "196523e"  # the commit of the last release

# pyhsmm's build fetches Eigen unless its source tree holds it. Pip unpacks that tree and builds it
# in one go, so the headers are put there as the build's interpreter starts.
SUPPLY_EIGEN = """
import pathlib, shutil, sys
tree = pathlib.Path.cwd()
if (tree / "pyhsmm" / "internals").is_dir() and not (tree / "deps" / "Eigen").is_dir():
    shutil.copytree(sys.prefix + "/include/eigen3/Eigen", tree / "deps" / "Eigen")
"""


def pip(python, *arguments, **environment):
    command = [python, "-m", "pip", "install", "--quiet", *arguments]
    subprocess.run(command, check=True, env=os.environ | environment)


def build_pyhsmm(python):
    if missing := [tool for tool in ("micromamba", "g++") if not shutil.which(tool)]:
        sys.exit(f"pyhsmm needs Python 3.7 and a C++ build. Install {' and '.join(missing)}.")
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"]
    subprocess.run([*create, python.parents[1], "python=3.7", "eigen=3.3", "pip"], check=True)
    pip(python, "numpy==1.16.6", "scipy==1.2.3", "matplotlib==3.0.3", "cython==0.29.36")
    pip(python, "future", "nose", "six", "wheel")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(SUPPLY_EIGEN)
        for package in ("pybasicbayes==0.2.2", f"pyhsmm=={VERSIONS['pyhsmm']}"):
            flags = ("--no-build-isolation", "--no-deps", "--no-cache-dir")
            pip(python, *flags, package, PYTHONPATH=folder)
    # Its build succeeds even where the C++ did not compile.
    probe = "from pyhsmm.internals import hmm_messages_interface, hsmm_messages_interface"
    subprocess.run([python, "-Wignore", "-c", probe], check=True)


def interpreter(peer):
    """The Python that has this peer, installed on first use."""
    home = PEERS / f"{peer}-{VERSIONS[peer]}"
    python, finished = home / "bin" / "python", home / "installed"
    if not finished.exists():
        print(f"Installing {home.name}", flush=True)
        shutil.rmtree(home, ignore_errors=True)
        if peer == "pyhsmm":
            build_pyhsmm(python)
        else:
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
            pip(python, f"{peer}=={VERSIONS[peer]}", "scipy")  # dynamax omits to declare it
        finished.touch()
    return python


def released():
    """A folder that holds the package as last released. Give it to a worker as ``PYTHONPATH``."""
    home = PEERS / f"pymc-nshmm-{RELEASE}"
    if not home.exists():
        archive = ["git", "archive", RELEASE, "pymc_nshmm"]
        content = subprocess.run(archive, cwd=ROOT, check=True, capture_output=True).stdout
        with tarfile.open(fileobj=io.BytesIO(content)) as files:
            files.extractall(home)
    return str(home)
