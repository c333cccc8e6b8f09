"""This module extracts the example files and commands from docs/reference/writing-a-task.md."""

import re
import shlex

from commands import ROOT

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/reference/writing-a-task.md").read_text(), re.DOTALL)
FILES = {text.split()[1]: text for language, text in BLOCKS if language != "sh"}
COMMANDS = [
    shlex.split(line)[3:] for language, text in BLOCKS if language == "sh" for line in text.splitlines()
]


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).write_text(text)
