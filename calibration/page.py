"""Keep the generated parts of docs/calibration.md."""

import re
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "calibration.md"


def markdown(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def write_section(name: str, text: str) -> None:
    """Replace what stands between ``<!-- name -->`` and ``<!-- /name -->``."""
    pattern = f"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)"
    page, found = re.subn(pattern, lambda _: text + "\n", PAGE.read_text(), flags=re.DOTALL)
    if not found:
        raise ValueError(f"{PAGE} has lost its <!-- {name} --> markers. Put them back.")
    PAGE.write_text(page)
