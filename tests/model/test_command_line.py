"""Tests of writing a run's command as text, and of reading it back."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.model.command_line import GRID, SEARCH, CommandLine

WORDS = st.lists(st.text(st.sampled_from("ab =$'\"\\\n\té\x1b\udcff]),")).map("key={}".format), max_size=4)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(WORDS, st.sampled_from([(), GRID, SEARCH, ("bisect", "a1", "b2")]))
def test_a_line_for_the_shell_is_read_back(words, mode):
    assert CommandLine.parse(str(CommandLine(words, mode))) == (words, mode, None)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(WORDS, st.sampled_from([GRID, SEARCH]))
def test_a_python_call_is_read_back(words, mode):
    assert CommandLine.parse(str(CommandLine(words, mode, "saxpy"))) == (words, mode, "saxpy")


@pytest.mark.parametrize(
    ("command", "text"),
    [
        (CommandLine(["n=1,2", "out=my run"], GRID), "python -m sweep -m n=1,2 'out=my run'"),
        (CommandLine(["where=a\nb"], SEARCH), r"python -m sweep tune $'where=a\x0ab'"),
        (CommandLine(["n=1"], SEARCH, "saxpy"), "sweep.tune(['n=1'], task=saxpy)"),
    ],
)
def test_the_text_is_what_a_user_would_type(command, text):
    assert str(command) == text
