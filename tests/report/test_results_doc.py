import re
from pathlib import Path

import pytest

from report.synthetic import row, write_run
from sweep.analysis.compare import VERDICTS
from sweep.cli.result_commands import main
from sweep.model.columns import COLUMNS

PATH = Path(__file__).parents[2] / "docs/reference/results.md"
DOC = PATH.read_text("utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", DOC, re.DOTALL)
COLUMN_TABLE = re.search(
    r"(?<=\| column \(heading\) \| type \| meaning \|\n\|---\|---\|---\|\n)(\|.*\n)*", DOC
)[0]


def column_table():
    kinds = {"texts": "list of text", "floats": "list of float", "time": "UTC time"}
    return "".join(
        f"| `{column.name}`{column.title and f' ({column.title})'} | {kinds.get(column.kind, column.kind)}"
        f"{column.unit and f', {column.unit}'} | {column.meaning} |\n"
        for column in COLUMNS.values()
    )


def test_the_table_of_columns_is_the_registry():
    assert column_table() == COLUMN_TABLE, "run: PYTHONPATH=.:tests python tests/report/test_results_doc.py"


def test_every_verdict_is_explained():
    assert [word for word in VERDICTS if f"\n| `{word}` | " not in DOC] == []


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_the_example_finds_the_fastest(library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = {("int", 1): 2e-4, ("int", 2): 1e-4, ("long", 1): 3e-4, ("long", 2): 4e-4}
    rows = [row(time_s, dtype=dtype, teams=teams) for (dtype, teams), time_s in times.items()]
    write_run(Path("results/demo"), [row(dtype="int", teams=3, status="error"), *rows])
    main("report", ["results/demo"])
    (example,) = (code for code in EXAMPLES if code.startswith(f"import {library}"))
    names = {}
    exec(example, names)
    assert names["fastest"] == {"int": 2, "long": 1}


if __name__ == "__main__":
    PATH.write_text(DOC.replace(COLUMN_TABLE, column_table()), "utf-8")
