"""Install the committed project as a user would, and run the README from outside the checkout.

One environment gets a wheel and the lowest versions that the project allows; another gets a git
URL and the newest. Both installs are made read-only, and the examples sample in spawned processes,
as on macOS and Windows.
"""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def check(requirements, folder):
    run(sys.executable, "-m", "venv", folder / "env")
    installed = folder / "env/bin/python"
    run(installed, "-m", "pip", "install", "-q", *requirements)
    examples = "".join(
        re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    )
    examples = examples.replace("cores=1", 'cores=2, mp_ctx="spawn", progressbar=False')
    script = folder / "example.py"
    script.write_text('if __name__ == "__main__":\n' + textwrap.indent(examples, "    "))

    # Permissions do not stop root, but a file where the cache folder would be stops anyone.
    (package,) = folder.glob("env/lib/*/site-packages/pymc_nshmm")
    assert (package / "py.typed").exists()
    for cache in list(package.rglob("__pycache__")):
        run("rm", "-r", cache)
        cache.touch()
    run("chmod", "-R", "a-w", folder / "env")
    home = {"HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache"), "MPLBACKEND": "Agg"}
    try:
        run(installed, script, cwd=folder, env=os.environ | home)
    finally:
        run("chmod", "-R", "u+w", folder / "env")
    assert list((folder / "cache").rglob("*.nbi")), "the kernels were not cached for the user"
    print(f"passed: {requirements[0]}")


def main():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    floors = [re.sub(r">=([^,]+).*", r"==\1", dependency) for dependency in dependencies]
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as last:
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", first, ROOT)
        check([*Path(first).glob("*.whl"), *floors], Path(first))
        check([f"git+{ROOT.as_uri()}"], Path(last))


if __name__ == "__main__":
    main()
