"""The digest of a user's code, and the options of a user's class."""

import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from engine.core.config.documents import parse_document
from engine.core.config.options import OpenSection, resolved_options
from engine.problems.own_code import OwnCode
from iclbayes import InputError
from tests.support import ROOT, command, saved

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

EXAMPLE = ROOT / "examples/own_code.py"
SOURCE = """
import functools
import numpy as np

SCALE = 2
TABLE = np.arange(3)

@functools.cache
def helper(x, power=2):
    return np.sum([x**power, 0], axis=0)

class Base:
    shift = 1

class Thing(Base):
    def __init__(self, rate=0.1):
        super().__init__()
        self.rate = rate

    @property
    def size(self):
        return len({"a", "b"} & {"a"}) + 3

    def run(self, x):
        if x in {"p", "q"}:
            return None
        return [SCALE * helper(v) + TABLE[0] for v in x]

    def beliefs(self):
        return 5

class Other:
    value = 7
"""


def digests(text):
    with open("mine.py", "w") as file:
        file.write(text)
    return OwnCode("mine.py").get("problem", "Thing", "name")[1:]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "# A comment.\n\n\nSCALE = 2  # Another."),
        ("    def run(self, x):\n", '    def run(self, x):\n        """A docstring."""\n'),
        ("class Thing(Base):\n", 'class Thing(Base):\n    """A docstring."""\n'),
        ("rate=0.1):", "rate: float = 0.1) -> None:"),
        ("[SCALE * helper(v)", "[\n SCALE\n * helper(v)"),
        ("value = 7", "value = 8\n\nclass New:\n    pass"),
    ],
)
def test_comments_layout_and_other_classes_change_no_digest(old, new):
    assert digests(SOURCE.replace(old, new)) == digests(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 3"),
        ("arange(3)", "arange(1, 4)"),
        ("power=2", "power=3"),
        ("x**power", "x*power"),
        ("axis=0", "initial=0"),
        ("np.sum", "np.prod"),
        ("shift = 1", "shift = 2"),
        ("rate=0.1", "rate=0.2"),
        ("+ 3", "+ 4"),
        ('"q"}', '"r"}'),
        ("x in {", "x not in {"),
    ],
)
def test_any_change_to_what_a_class_uses_changes_its_digests(old, new):
    before, after = digests(SOURCE), digests(SOURCE.replace(old, new))
    assert before[0] != after[0]
    assert before[1] != after[1]


def test_beliefs_count_for_training_only_if_other_methods_call_them():
    before, after = digests(SOURCE), digests(SOURCE.replace("return 5", "return 6"))
    assert (before[0] != after[0], before[1] == after[1]) == (True, True)
    calling = SOURCE.replace("return None", "return self.beliefs()")
    assert digests(calling)[1] != digests(calling.replace("return 5", "return 6"))[1]


def test_a_file_and_a_notebook_give_one_digest():
    namespace = {"__name__": "notebook"}
    for cell in SOURCE.split("\n\nclass "):
        exec(cell if cell.startswith("\nimport") else f"class {cell}", namespace)
    assert OwnCode(namespace).get("problem", "Thing", "name")[1:] == digests(SOURCE)


def test_a_file_beside_the_code_counts_too(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    found = []
    for text in ("def f(): return 1", "def f(): return 22", "def f(): return 22\ndef g(): pass"):
        with open("beside_mine.py", "w") as file:
            file.write(text)
        found.append(digests("import beside_mine\ndef Thing(): return beside_mine.f()"))
        del sys.modules["beside_mine"]
    assert found[0] != found[1] == found[2]


def test_a_predictors_own_values_count():
    def digest(predictor):
        return OwnCode({"p": predictor}).get("predictor", "p", "predictors").digest

    for make in (lambda v: iclbayes.ridge(penalty=v), iclbayes.lasso, lambda v: partial(max, v)):
        assert digest(make(1)) == digest(make(1)) != digest(make(2))


def options_of(function, text):
    return resolved_options(function, OpenSection().read(parse_document(text, "c").data))


def test_options_take_the_types_that_the_signature_asks_for():
    def make(steps: int, name: str, free, rate=0.5, on=False, window=4, sizes=()):
        pass

    text = (
        "{steps: 1e3, name: '07', free: 1/4, rate: 1, on: true, window: null, sizes: [1, a, 007]}"
    )
    found = options_of(make, text)
    expected = {"steps": 1000, "name": "07", "free": 0.25, "rate": 1.0, "on": True, "window": None}
    assert found == {**expected, "sizes": [1, "a", "007"]}
    assert [type(found[name]) for name in ("steps", "rate")] == [int, float]
    assert options_of(make, "{steps: 1, name: a, free: '2'}")["free"] == "2"


@given(
    st.integers(-(10**20), 10**20)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.booleans()
)
def test_an_option_is_read_back_as_it_was_written(value):
    found = options_of(lambda free: None, f"free: {value}")["free"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("config", "code", "words"),
    [
        ({"name": "DriftingCoin"}, None, "problem.name: .* pass --code FILE.py"),
        ({"name": "DriftinCoin"}, EXAMPLE, "did you mean 'DriftingCoin'"),
        ({"name": "DriftingCoin", "options": {"rates": 1}}, EXAMPLE, "did you mean 'rate'"),
        ({"name": "DriftingCoin", "options": {"rate": "x"}}, EXAMPLE, "options.rate: expected a"),
        ({"name": "Needy"}, {"Needy": lambda size: None}, "options.size: is missing"),
        ({"options": {"rate": 1}}, EXAMPLE, "problem.name: is missing"),
        ({"name": "DriftingCoin"}, "absent.py", "no such file"),
    ],
)
def test_a_bad_name_or_option_is_explained(config, code, words):
    with pytest.raises(InputError, match=words):
        iclbayes.evaluate_references({"problem": config}, code=code)


def test_a_mistake_in_the_file_is_reported_with_its_line():
    with pytest.raises(InputError, match=r"mine\.py, line 2: NameError"):
        digests("x = 1\ny = z")


def test_a_named_problem_and_predictor_are_those_of_the_code():
    config = {"problem": {"name": "DriftingCoin", "options": {"rate": 0.3}}, "length": 5}
    problem = iclbayes.load_problem(config, code=EXAMPLE)
    assert (type(problem).__name__, problem.rate) == ("DriftingCoin", 0.3)
    laplace = OwnCode(EXAMPLE).get("predictor", "laplace", "predictors").value
    expected = iclbayes.evaluate({"laplace": laplace}, problem, length=5, prompts=20)
    changes = "--set=problem={name: DriftingCoin, options: {rate: 3/10}}", "--length=5"
    found = saved("evaluate", *changes, "--prompts=20", "--predictors=laplace", "--code", EXAMPLE)
    assert found.equals(expected)
    with open("stored.json", "w") as file:
        file.write(found.config)
    assert saved("evaluate", "stored.json", "--code", EXAMPLE).identical(found)
    with pytest.raises(InputError, match="--code"):
        command("evaluate", "stored.json")


def test_own_predictors_join_the_references_of_our_problems():
    code = {"Strong": iclbayes.ridge(penalty=9), "ridge": iclbayes.ridge}
    sizes = {"k": "0..2", "prompts": 9}
    result = iclbayes.evaluate_references(predictors="Strong,ridge", code=code, **sizes)
    expected = iclbayes.evaluate({"Strong": code["Strong"], "ridge": iclbayes.ridge()}, **sizes)
    assert result.equals(expected)
    config = {"urns": {"colours": 2}, "length": 4, "prompts": 9, "predictors": ["laplace"]}
    result = iclbayes.evaluate_references(config, code=EXAMPLE)
    np.testing.assert_allclose(*result.kl.sel(predictor=["laplace", "inference"]))
