"""Every kind of result is printed, summarized, drawn and exported, as made today or released."""

import ast
import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import iclbayes
from engine.core.io.netcdf import read_netcdf
from iclbayes.result_kinds import KINDS, kind_of, names_in_grids
from tests import tiny_results
from tests.interface import PACKAGES
from tests.support import DATA, ROOT, command

pytestmark = [
    pytest.mark.usefixtures("in_a_folder_of_its_own"),
    pytest.mark.filterwarnings("ignore::iclbayes.InputWarning"),
]

# `summarize` returns a plain dataset, which is not a result.
MADE_TODAY = sorted(tiny_results.EVERY_RESULT.keys() - {"summary"})
RELEASED = sorted(tiny_results.RESULTS.keys() - {"summary"})
RELEASED += [f"sweeps/{name}" for name in ("regression", "urns", "ginc")]
OLDER = ["risk-v1.nc", "sweep-v1.nc", "ginc-v1/parameters.nc"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(DATA / "saved-cd42ee7.tar.xz", folder, filter="data")
    return folder


def assert_is_served(path):
    result = iclbayes.load_result(path)
    kind = kind_of(result)
    outcome = command("summarize", path)
    assert f"of kind {result.attrs['kind']}," in outcome.stdout
    assert "not a whole" not in outcome.stderr
    assert outcome.stdout.split("\n\n", 3)[-1].strip() or outcome.stderr  # The kind's own report.
    if kind.plot or "figure" in result.attrs:
        assert any(axes.has_data() for axes in iclbayes.plot(result).axes)
    else:
        with pytest.raises(iclbayes.InputError, match="there is no plot"):
            iclbayes.plot(result)
    command("export", path, "-o", "t.csv")
    if not result.data_vars:
        return
    table = pd.read_csv("t.csv")
    for name, variable in result.items():
        columns = [column for column in table if column.partition("[")[0] == name]
        is_left_out = any(each in variable.dims or each in name for each in kind.layout.left_out)
        assert columns or is_left_out, name
        if columns and variable.dtype.kind == "f":
            written = table[columns].to_numpy(float)
            found, expected = (np.unique(each.astype("f4")) for each in (written, variable.values))
            np.testing.assert_allclose(found[~np.isnan(found)], expected[~np.isnan(expected)], 1e-6)


@pytest.mark.parametrize("name", MADE_TODAY)
def test_a_result_of_today_is_served_and_fits_its_row(name):
    result = tiny_results.result(name)
    iclbayes.save_result(result, "r.nc")
    assert_is_served("r.nc")
    kind = kind_of(result)
    if kind.headline:
        swept = result.get("point_attributes", result[kind.headline]).dims if kind.is_swept else ()
        assert set(result.dims) - set(swept) <= set(kind.dims)
        assert kind.headline in result


@pytest.mark.parametrize("name", RELEASED)
def test_a_file_of_cd42ee7_is_served(released, name):
    assert_is_served(released / f"{name}.nc")


@pytest.mark.parametrize("name", OLDER)
def test_an_older_file_is_served(name):
    assert_is_served(DATA / name)


def kinds_in_the_source():
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if called.rpartition(".")[2] == "labelled":
                yield ast.literal_eval(node.args[1])


def test_the_table_the_source_and_the_tiny_results_have_the_same_kinds():
    made = {tiny_results.result(name).attrs["kind"] for name in MADE_TODAY}
    assert set(kinds_in_the_source()) == set(KINDS) == made


def test_no_report_imports_matplotlib():
    code = """import sys
from iclbayes.result_kinds import KINDS
import iclbayes.earlier_results
[kind.report_function() for kind in KINDS.values()]
print({"matplotlib", "torch"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_swept_keys_keep_the_coordinates_of_cd42ee7():
    """A name that a new kind takes must not be the end of a key that could be swept then."""
    taken = {"k", "step", "predictor", "other", "pool", "position", "reference", "run", "prompts"}
    taken |= {"example_length", "n_examples", "example_set", "ordering"}
    taken |= {"diverged", "run_directory"}
    keys = json.loads((DATA / "interface-cd42ee7.json").read_text())["keys"].values()
    ends = {key.rpartition(".")[2] for config in keys for key in config}
    assert names_in_grids() >= taken
    assert names_in_grids() & ends == taken & ends
    config = {**tiny_results.SWEEPS["urns"], "sweep": {"compare.prompts": [4], "urns.alpha": [1]}}
    assert list(iclbayes.plan_sweep(config, "s.nc").axes) == ["compare_prompts", "alpha"]


def table_of(result):
    iclbayes.save_result(result, "t.csv")
    return pd.read_csv("t.csv")


@pytest.mark.parametrize(
    "name", [name for name in RELEASED if "evaluation" in name or "comparison" in name] + ["grid"]
)
def test_a_table_keeps_its_released_rows_and_columns(released, name):
    before = table_of(read_netcdf(released / f"{name}.nc"))
    now = table_of(tiny_results.result(name))
    labels = [column for column in before if column in KINDS[name.split()[0]].dims]
    assert now[labels].equals(before[labels])
    assert now[list(before)].notna().equals(before.notna())
    assert {"mean_loss", "mean_gap_stderr"} <= set(now)
    assert not [column for column in now if column.startswith("mean_pairwise_gap")]


def test_tables_have_the_rows_that_their_kinds_promise():
    evaluation = table_of(result := tiny_results.result("evaluation"))
    assert evaluation[["predictor", "k"]].values.tolist() == [
        [name, k] for name in result.predictor.values for k in range(4)
    ]
    ginc = tiny_results.result("ginc-evaluation")
    assert len(table_of(ginc)) == ginc.accuracy.size
    assert len(table_of(ginc[["loss", "mean_loss"]])) == ginc.loss.size


@pytest.mark.parametrize(
    ("run", "rows"),
    [
        (partial(iclbayes.sweep, {"sweep": {"seed": [1, 2]}}, k="0..2", prompts=9, bounds=True), 6),
        (partial(iclbayes.sweep, {"run": "evaluate", "sweep": {"seed": [1]}}, k=1, prompts=9), 6),
        (tiny_results.language_model, 2),
    ],
)
def test_work_that_saves_itself_uses_its_kinds_layout(run, rows):
    expected = table_of(run(output="own.csv"))
    assert len(expected) == rows
    assert pd.read_csv("own.csv").equals(expected)
