"""The manual's table of warnings follows from the registry. Run this file to write it again."""

import re

from commands import ROOT
from sweep.model.warnings import WARNINGS

PAGE = ROOT / "docs/reference/measuring.md"
HEADING = "| code | means | what to do |\n|---|---|---|\n"
TABLE = HEADING + "".join(f"| `{code}` | {kind.cause} | {kind.remedy} |\n" for code, kind in WARNINGS.items())


def test_the_manual_lists_every_warning():
    assert f"{TABLE}\n" in PAGE.read_text()


if __name__ == "__main__":
    PAGE.write_text(re.sub(rf"{re.escape(HEADING)}(\|.*\n)*", lambda _: TABLE, PAGE.read_text()))
