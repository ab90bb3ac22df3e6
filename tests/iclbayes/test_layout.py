import ast
import inspect
import re
import subprocess
import sys

import pytest

import iclbayes
from tests.support import ROOT

# Each part, and the other parts that it may import. Any may import `engine.version`.
PARTS = "core", "simd", "distributions", "problems", "scoring", "regression", "sweeps"
CORE, SIMD, DISTRIBUTIONS, PROBLEMS, SCORING, REGRESSION, SWEEPS = [f"engine.{p}" for p in PARTS]
POOLS, GP, SEQUENCES = OTHER_PROBLEMS = ["engine.pools", "engine.gp", "engine.sequences"]
COHERENCE = "engine.coherence"
ENGINE = [*(f"engine.{part}" for part in PARTS), *OTHER_PROBLEMS, COHERENCE]
SHARED = [CORE, DISTRIBUTIONS, PROBLEMS, SCORING]
NETWORK_LIBRARIES = ["torch", "pytorch_lightning", "transformers"]
LAYERS = {
    CORE: [],
    SIMD: [],
    DISTRIBUTIONS: [CORE, SIMD],
    PROBLEMS: [CORE, SIMD, DISTRIBUTIONS],
    SCORING: [CORE, DISTRIBUTIONS, PROBLEMS],
    COHERENCE: SHARED,
    GP: [*SHARED, SIMD, REGRESSION],
    REGRESSION: [*SHARED, SIMD],
    POOLS: [*SHARED, SIMD],
    SWEEPS: [CORE, SIMD, PROBLEMS, REGRESSION],
    SEQUENCES: [*SHARED, SIMD],
    "hmm_ginc": [*SHARED, SIMD, SEQUENCES],
    "lightning_models": [*SHARED, COHERENCE, *NETWORK_LIBRARIES],
    "iclbayes.plotting": [CORE, REGRESSION, "iclbayes.averages"],
    "iclbayes": [*(set(ENGINE) - {SIMD}), "hmm_ginc", "lightning_models"],
    "benchmarks": [
        "engine",
        "hmm_ginc",
        "lightning_models",
        "iclbayes",
        *NETWORK_LIBRARIES,
    ],
}
WATCHED = (
    "engine",
    "hmm_ginc",
    "lightning_models",
    "iclbayes",
    "tests",
    *NETWORK_LIBRARIES,
)


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_in(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("part", LAYERS)
def test_imports_point_one_way(part):
    paths = list(ROOT.joinpath(*part.split(".")).rglob("*.py"))
    assert paths
    found = {name for path in paths for name in imports(path) if is_in(name, WATCHED)}
    assert {
        name for name in found if not is_in(name, [part, *LAYERS[part], "engine.version"])
    } == set()


def test_every_part_of_the_engine_has_a_layer():
    parts = {path.parent.name for path in (ROOT / "engine").glob("*/*.py")}
    assert {f"engine.{name}" for name in parts} == set(ENGINE)
    assert {path.stem for path in (ROOT / "engine").glob("*.py")} == {"__init__", "version"}


@pytest.mark.parametrize("package", ["engine/core", "engine/regression", "lightning_models"])
def test_a_package_has_at_most_a_dozen_loose_modules(package):
    assert len([p for p in (ROOT / package).glob("*.py") if p.stem != "__init__"]) <= 12


def test_the_tests_mirror_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in ROOT.glob("tests/**/test_*.py")}
    assert [folder for folder in folders if not (ROOT / folder).is_dir()] == []


def test_the_table_of_problems_knows_the_keys_of_training():
    from engine.problems.training_presets import TRAINING_KEYS
    from lightning_models.training.settings import TrainSettings

    assert set(TrainSettings.model_fields) - set(TRAINING_KEYS) == {"seed"}


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_importing_loads_nothing_heavy():
    code = "import sys, iclbayes.cli; print({'torch', 'dask', 'numba', 'numpy'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


@pytest.mark.slow
def test_scoring_numpy_predictors_does_not_import_the_networks():
    code = """import sys, iclbayes
iclbayes.evaluate(lambda x, y: 0 * y, "regression-lstm", k=0, prompts=2)
iclbayes.sweep({"run": "evaluate", "length": 2, "sweep": {"urns.urns": [2]}}, prompts=2)
print({"torch", "lightning_models"} & set(sys.modules))"""
    assert python(code).stdout == "set()\n"


def test_a_hidden_package_is_explained(tmp_path):
    (tmp_path / "engine.py").write_text("print('ran')")
    process = python("import iclbayes", cwd=tmp_path)
    assert "engine.py hides the package 'engine'" in process.stderr
    assert not process.stdout


def written_docstring(value):
    """From the source, since dataclasses and named tuples make one up."""
    source = ast.parse(inspect.getsource(inspect.unwrap(value)))
    return ast.get_docstring(source.body[0]) or ""


@pytest.mark.parametrize("name", sorted(set(iclbayes.__all__) - {"__version__"}))
def test_a_public_name_documents_its_parameters_and_result(name):
    value = getattr(iclbayes, name)
    text = written_docstring(value)
    assert text
    if name.endswith(("Error", "Warning")) or name == "Problem":
        return
    described = re.findall(r"^([\w*, ]+) : ", text, re.MULTILINE)
    names = {part.strip("* ") for line in described for part in line.split(",")}
    wanted = {each for each in inspect.signature(value).parameters if not each.startswith("_")}
    assert wanted - names == set()
    if inspect.isfunction(value) and inspect.signature(value).return_annotation is not None:
        assert re.search(r"^(Returns|Yields)\n-+\n", text, re.MULTILINE)
