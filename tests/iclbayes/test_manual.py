"""The examples and the docs' snippets run, and the docs cover the product."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jupytext
import pytest

import iclbayes
from engine.core.config.stack import ChangedConfig
from iclbayes.problems import PROBLEMS
from iclbayes.result_kinds import KINDS
from tests import key_tables, tiny_results
from tests.snippets import run_python, run_shell
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONFIGS = sorted((ROOT / "examples").glob("*.yaml"))
# A file with a config of the same name holds that config's code.
SCRIPTS = [p for p in sorted(ROOT.glob("examples/*.py")) if p.with_suffix(".yaml") not in CONFIGS]
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def snippets(page, language):
    """Blocks marked `console` or `py` are for long runs, set-up or clusters, and are not run."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_a_pages_snippets_run_and_its_links_resolve(page, tmp_path):
    if code := "".join(snippets(page, "sh")):
        if page.name == "README.md":  # This one also checks the installed command.
            subprocess.run(["bash", "-ec", code], env=ENVIRONMENT, check=True)
        else:
            run_shell(code)
    if code := "".join(snippets(page, "python")):
        Path("snippets.py").write_text(code)
        run_python("snippets.py")
    for text in set(snippets(page, "yaml")) - {each.read_text() for each in CONFIGS}:
        (tmp_path / "c.yaml").write_text(text)
        code = ROOT / "examples/own_code.py" if page.name == "own-code.md" else None
        assert iclbayes.plan_sweep(tmp_path / "c.yaml", code=code, prompts=2).points
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
@pytest.mark.slow
def test_an_example_runs(script, tmp_path):
    run_python(script, "20")
    assert list(tmp_path.rglob(f"{script.stem}.png"))


def test_the_docs_show_the_example_of_raventos_as_it_is():
    config = (ROOT / "examples/raventos.yaml").read_text()
    assert config in snippets(ROOT / "docs/grids.md", "yaml")


def test_the_tutorial_opens_as_a_notebook():
    kinds = [cell.cell_type for cell in jupytext.read(ROOT / "examples/tutorial.py").cells]
    assert kinds == ["markdown", "code"] * 8 + ["markdown"]


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.name)
def test_an_example_sweep_runs(config, tmp_path):
    script = config.with_suffix(".py")
    briefly = {"training.steps": 1, "data.validation_size": 8, "sweep.seed": [0]}
    if config.stem == "raventos":
        briefly["sweep.prior.components"] = [2, 4]
    changed = ChangedConfig(config, briefly) if "run: train" in config.read_text() else config
    code = script if script.exists() else None
    assert iclbayes.plot(iclbayes.sweep(changed, tmp_path / "out.nc", code=code, prompts=64)).axes


@pytest.mark.parametrize("page", key_tables.PAGES)
def test_a_pages_table_of_keys_is_what_the_schema_declares(page):
    assert all(field.description for keys in key_tables.PAGES[page] for field in keys.values())
    text = (ROOT / "docs" / page).read_text()
    assert len(key_tables.TABLE.findall(text)) == len(key_tables.PAGES[page])
    assert text == key_tables.with_tables(page), "run `make key-tables`"


def names_in_tables(*pages):
    lines = "".join((ROOT / "docs" / page).read_text() for page in pages).splitlines()
    return {name for row in lines if row.startswith("|") for name in re.findall(r"`(\w+)`", row)}


def test_every_problem_is_in_the_table_of_problems():
    assert PROBLEMS.sections.keys() - names_in_tables("problems.md") == {"task"}


def test_every_page_is_in_the_index_and_every_picture_is_shown():
    index, pages = (ROOT / "docs/index.md").read_text().split(), PAGES[1:]
    assert {page.stem for page in pages} - set(index) == {"index"}
    shown = {name for page in PAGES for name in re.findall(r"images/(.*)\)", page.read_text())}
    assert shown == {path.name for path in ROOT.glob("docs/images/*")}


def test_every_public_name_has_a_place_in_its_table():
    assert set(iclbayes.__all__) - names_in_tables("api.md") == set()


# By kind, the other pages whose tables describe its variables. results.md links to each.
DESCRIBED_ELSEWHERE = {
    **dict.fromkeys(["risk", "bounds"], "theory.md"),
    **dict.fromkeys([kind for kind in KINDS if "reference" in KINDS[kind].dims], "analyses.md"),
    **dict.fromkeys(["probe", "coherence"], "analyses.md"),
    "language-model": "language-models.md",
}


@pytest.mark.filterwarnings("ignore::iclbayes.InputWarning")
@pytest.mark.parametrize("name", sorted(tiny_results.EVERY_RESULT.keys() - {"summary"}))
def test_every_variable_has_a_place_in_its_table(name):
    result = tiny_results.result(name)
    kind = result.attrs["kind"]
    text = (ROOT / "docs/results.md").read_text()
    assert f"`{kind}`" in text
    if kind == "figure":  # Each has variables of its own, which their long names describe.
        assert all(variable.long_name for variable in result.values())
        return
    described = names_in_tables("results.md")
    if page := DESCRIBED_ELSEWHERE.get(result.attrs.get("point_kind", kind)):
        assert f"]({page}" in text
        described |= set(re.findall(r"`(\w+)", (ROOT / "docs" / page).read_text()))
    described |= {f"mean_{each}" for each in described if each in result}
    endings = r"_(stderr|unreliable|low|high)$"
    assert {re.sub(endings, "", variable) for variable in result.data_vars} - described == set()
