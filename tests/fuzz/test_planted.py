"""Suites with planted culprits, cleaners and setters: the search returns exactly those."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from projects import Project

CAUSES = st.tuples(st.sampled_from(["victim", "brittle"]), st.integers(1, 2), st.booleans())


@st.composite
def suites(draw):
    bodies, planted = {f"filler_{n}": "pass" for n in range(6)}, []
    for n, (kind, size, has_cleaner) in enumerate(draw(st.lists(CAUSES, min_size=2, max_size=3))):
        culprits = [f"culprit_{n}_{k}" for k in range(size)]
        bodies |= {name: f"state[{n}].add({name!r})" for name in culprits}
        bodies[f"affected_{n}"] = f"assert (len(state[{n}]) == {size}) is {kind == 'brittle'}"
        if has_cleaner:
            bodies[f"cleaner_{n}"] = f"state[{n}].clear()"
        planted.append((kind, culprits, [f"affected_{n}"]))
    files = {"app.py": "state = [set(), set(), set()]\n"}
    for name in draw(st.permutations(list(bodies))):
        file = f"part_{draw(st.integers(0, 1))}/test_{draw(st.integers(0, 1))}.py"
        file = file.replace(".py", f"_{file[5]}.py")
        files.setdefault(file, "from app import state\n")
        files[file] += f"def test_{name}(): {bodies[name]}\n"
    return files, sorted(planted)


@settings(derandomize=True, database=None, deadline=None, max_examples=3, phases=[Phase.generate])
@given(suites())
@pytest.mark.slow
def test_the_search_returns_exactly_the_planted_sets(suite):
    files, planted = suite
    with tempfile.TemporaryDirectory() as folder:
        findings = Project(Path(folder), files).fuzz().findings

    def names(tests):
        return sorted(test.partition("::test_")[2] for test in tests)

    assert (
        sorted((f["kind"], names(f["culprits"]), names(f["affected"])) for f in findings) == planted
    )
