import ast
import subprocess
import sys

import pytest

import iclbayes
from tests.support import ROOT

LAYERS = ["engine", "hmm_ginc", "lightning_models", "iclbayes"]


def imported_packages(package):
    found = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                found.add(node.module)
    return {name.split(".")[0] for name in found}


@pytest.mark.parametrize("package", [name for name in LAYERS if (ROOT / name).exists()])
def test_imports_point_one_way(package):
    forbidden = set(LAYERS[LAYERS.index(package) + 1 :])
    if package != "lightning_models":
        forbidden |= {"torch", "pytorch_lightning"}
    assert not imported_packages(package) & forbidden


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_importing_loads_nothing_heavy():
    code = "import sys, iclbayes.cli; print({'torch', 'dask', 'numba', 'numpy'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_a_hidden_package_is_explained(tmp_path):
    (tmp_path / "engine.py").write_text("print('ran')")
    process = python("import iclbayes", cwd=tmp_path)
    assert "engine.py hides the package 'engine'" in process.stderr
    assert not process.stdout


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(iclbayes, name).__doc__ for name in iclbayes.__all__)
