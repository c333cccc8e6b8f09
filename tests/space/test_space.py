import itertools
import math
import random
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sweep.api.axes import Axis
from sweep.errors import UsageError
from sweep.space import bounds, product
from sweep.space.space import Space
from sweep.space.where import Where

THOUSANDS = dict.fromkeys("abcd", range(1, 1001))


def make_space(candidates, *texts, fixed=None, default=None):
    kinds = {name: "text" if isinstance(values[-1], str) else "int" for name, values in candidates.items()}
    axes = {name: [Axis(name, kind)] for name, kind in (kinds | dict.fromkeys(fixed or {}, "int")).items()}
    return Space(candidates, [Where(text, axes) for text in texts], fixed, default)


def sample_values(space, count, seed=0):
    return [tuple(space.values(setting).values()) for setting in space.sample(count, random.Random(seed))]


def combine(parts, *forms):
    return st.builds(str.format, st.sampled_from(forms), parts, parts)


NUMBERS = st.recursive(
    st.sampled_from(["a", "b", "c", "a", "b", "k", "2", "3", "0.5", "(w == x)", "2**60"]),
    lambda parts: combine(
        parts,
        *(f"({{}} {op} {{}})" for op in ("+", "-", "*", "*", "/", "//", "%", "%")),
        *("min({}, {})", "max({}, {})", "abs({})", "-{}", "({} ** 2)", "(2 ** c)", "({} << c)", "({} >> c)"),
    ),
    max_leaves=4,
)
CONDITIONS = st.recursive(
    combine(
        NUMBERS,
        *(f"{{}} {op} {{}}" for op in ("==", "==", "!=", "<", "<=", ">", ">=")),
        "{} in ({}, 4)",
        "{} % {} == 0",
    ),
    lambda parts: combine(parts, "({} and {})", "({} or {})", "(not {})"),
    max_leaves=3,
)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(CONDITIONS, st.booleans())
def test_pruning_loses_no_valid_setting(text, has_tables):
    candidates = {"a": range(-17, 40, 3), "b": [-4, 1, 2, 6, 12], "c": range(1, 4), "w": ["x", "y"]}
    space = make_space(candidates, text, fixed={"k": 12})
    try:
        valid = set(filter(space.is_valid, itertools.product(*(range(len(v)) for v in candidates.values()))))
    except UsageError:  # such as a division by zero
        assume(False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(product, "_PRUNE_ABOVE", 0)
        patch.setattr(bounds, "_MAX_TABLE_LENGTH", 100 * has_tables)
        assert sorted(space.sample(10_000, random.Random(0))) == sorted(valid)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("a + b + c + d <= 10", math.comb(10, 4)),
        ("a == b and b == c and c == d", 1000),
        ("a * b * c * d == 2**33", math.comb(6, 3)),
        ("a % 100 == 0 and b == 2 * a and c + d < 4", 5 * 3),
    ],
)
def test_all_the_few_valid_settings_of_a_trillion_are_found(text, count):
    found = sample_values(make_space(THOUSANDS, text), 20_000)
    assert len(found) == len(set(found)) == count


def test_a_sample_is_uniform_and_reproducible():
    space = make_space(THOUSANDS, "a + b + c <= 1000")
    found = sample_values(space, 4000)
    assert len(set(found)) == 4000
    assert all(a + b + c <= 1000 for a, b, c, _ in found)
    for axis, mean in enumerate([250, 250, 250, 500]):
        assert sum(setting[axis] for setting in found) / 4000 == pytest.approx(mean, rel=0.06)
    assert sample_values(space, 10) == sample_values(space, 10) != sample_values(space, 10, seed=1)


def test_a_small_sample_of_a_small_space_is_uniform():
    space = make_space({"a": range(4), "b": range(4)}, "a >= b")
    assert min(Counter(sample_values(space, 1, seed)[0] for seed in range(500)).values()) > 30


def test_one_huge_range_stays_lazy_with_its_default_added():
    space = make_space({"a": range(10**12, 0, -2)}, "a < 7", default={"a": 3})
    assert (len(space.candidates["a"]), space.candidates["a"][:4], space.default) == (
        5 * 10**11 + 1,
        [2, 3, 4, 6],
        (1,),
    )
    assert sorted(sample_values(space, 100)) == [(2,), (3,), (4,), (6,)]
    assert [space.is_valid((index,)) for index in range(5)] == [True, True, True, True, False]


def test_a_default_outside_the_candidates_is_added_as_one_setting():
    space = make_space({"a": [2, 1], "w": ["y", "x"]}, default={"a": 0, "w": "x"})
    assert space.candidates == {"a": [0, 1, 2], "w": ["y", "x"]}
    assert (space.default, space.is_valid((0, 1)), space.is_valid((0, 0))) == ((0, 1), True, False)
    assert len(sample_values(space, 100)) == 5


def test_a_default_that_makes_a_constraint_raise_is_left_out():
    space = make_space({"a": [2, 3]}, "8 % a == 0", default={"a": 0})
    assert (space.default, sample_values(space, 10)) == (None, [(2,)])


def test_an_empty_space_names_the_unmet_constraint():
    space = make_space(THOUSANDS, "a < b", "c + d > 2000", "a * c > 5")
    assert space.is_empty()
    assert space.unmet_constraints() == "where=c + d > 2000"
