import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import iclbayes
from engine.core.config.documents import leaves, parse_document, to_json
from engine.core.config.numbers import parse_integer, parse_number
from engine.regression.config.merging import read_risk_layer
from engine.regression.config.presets import PRESETS
from iclbayes import InputError, load_config

CLEAN = "# café\nprior:\n  preset: basis\n  dim: 4\n  delta: 1/4\n"
CLEAN += "task:\n  w: [-1, 0, 0.5, 0]\nk: 0..3\n"
OWN_CENTRES = "prior: {mu: [[1, 0], [0, 1]], w: [[1, 0], [0, 1]]}\n"


@pytest.fixture
def load(tmp_path):
    def load(content, **flags):
        path = tmp_path / "my.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path, **flags)

    return load


def text_of(config):
    return to_json(config.settings())


@pytest.mark.parametrize(
    "variant",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace("-1", "\u22121").replace("basis", "\u201cBasis\u201d"),
        CLEAN.replace("1/4", "2.5E-1").replace("dim: 4", "dim: 04").replace("0.5", "+.5"),
        CLEAN.replace("0..3", "3, 0, 1..2, 2") + "seed:\n",
        f"---\n{CLEAN}---\n",
        '{\n\t"prior": {"preset":"basis", "dim":4, "delta":0.25},'
        '\n\t"task":{"w":[-1,0,0.5,0]}, "k":[0,1,2,3]}',
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(load, variant):
    assert text_of(load(variant)) == text_of(load(CLEAN))


BOMB = "a: &a0 [1, 1]\n" + "".join(f"k{i}: &a{i + 1} [{f'*a{i}, ' * 20}]\n" for i in range(6))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("prior:\n  detla: 1", ["line 2", "did you mean 'prior.delta'"]),
        ("delta: 1", ["did you mean 'prior.delta'"]),
        ("seed: 1\nk: 2\nseed: 2", ["line 3", "repeated key 'seed'", "line 1"]),
        ("prior: {delta: .nan}", ["prior.delta", "finite number"]),
        ("prior:\n  delta: 0,5", ["decimal point"]),
        ("prior: {delta: 1/0}", ["divides by zero"]),
        ("prior: {sigma_x: 0}", ["prior.sigma_x", "1e-06 to 1e+06"]),
        ("prior: {delta: 1e12, sigma_y: 5}", ["makes sigma_w"]),
        ("prior:\n  delta: 1\n  sigma_w: 1", ["line 3", "contradicts prior.delta"]),
        ("prior: {preset: basis, mu: [[1]]}", ["contradicts prior.preset"]),
        ("prior: {dim: 5}", ["prior.dim", "basis"]),
        ("prior: {preset: basis, dim: 1}", ["at least 2"]),
        ("prior: {preset: tetrahedon}", ["did you mean 'tetrahedron'"]),
        ("prior: tetrahedron", ["prior", "'preset'"]),
        ("prior: {mu: [[1]]}", ["prior.w", "missing"]),
        ("prior: {mu: [[1], [1, 2]], w: [[1]]}", ["prior.mu", "differ in length"]),
        ("prior: {mu: [[1]], w: [[1, 2]]}", ["prior.w", "(1, 2)"]),
        ("prior: {mu: [[1, x]], w: [[1, 2]]}", ["[0][1]", "'x'"]),
        ("prior: {weights: [1, 1]}", ["prior.weights", "expected 4"]),
        ("prior: {weights: [1, 1, -1, 1]}", ["prior.weights", "[2]"]),
        (OWN_CENTRES, ["task.mu", "missing"]),
        ("task:\n  mu: [1, 2]", ["line 2", "task.mu", "dimension, 3"]),
        ("task: {target: 4}", ["task.target", "0 to 3"]),
        ("k: 5..2", ["empty"]),
        ("k: 0-127", ["0..127"]),
        ("k: 1,000", ["commas"]),
        ("k: 1.5", ["whole number"]),
        ("k: 0..1e12", ["too many"]),
        ("k: 2e12", ["1e+12"]),
        ("k: []", ["at least one"]),
        ("prompts: 1", ["prompts", "from 2"]),
        ("seed: yes", ["seed", "'yes'"]),
        ("prior:\n\tdelta: 1", ["line 2", "tabs"]),
        ("- 1", ["key: value"]),
        ("seed: 1\n---\nseed: 2", ["second document"]),
        ("seed: !!python/object/apply:int [1]", ["tags"]),
        ("k: " + "[" * 50_000, ["nest"]),
        ("k: " + "[" * 20 + "]" * 20, ["nested too deeply"]),
        ("k: &a [*a]", ["no finished anchor"]),
        (BOMB, ["too large"]),
        (b"PK\x03\x04...", ["spreadsheet"]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_configs_name_the_file_and_the_cause(load, content, words):
    with pytest.raises(InputError) as caught:
        load(content)
    for word in ["my.yaml", *words]:
        assert word in str(caught.value)


def test_later_levels_replace_a_setting_however_it_was_spelled(load):
    assert load("prior: {sigma_mu: 3, delta_w: 4, sigma_y: 2}", delta="1/4").prior.sigma_w == 1
    early = load("prior: {preset: early-ascent, delta_w: 1}").prior
    assert (early.sigma_mu, early.sigma_w) == (0.05, 2)
    assert (
        load("prior: {mu: [[1]], w: [[1]], weights: [1]}", preset="octahedron").prior.components
        == 6
    )


def test_anchors_work(load):
    config = load("prior: {mu: &c [[1], [2]], w: *c}\ntask: {mu: [2], w: [2]}")
    assert (config.prior.w.tolist(), config.target) == ([[1], [2]], 1)


def test_the_target_is_the_first_of_a_tie(load):
    assert load(OWN_CENTRES + "task: {mu: [0.3, 0.3], w: [0.1, 0.1]}").target == 0


@pytest.mark.parametrize("name", PRESETS)
def test_printed_and_resolved_configs_reload_exactly(load, name):
    resolved = text_of(load_config(preset=name))
    assert text_of(load(iclbayes.preset_config(name))) == resolved
    assert text_of(load(resolved)) == resolved


def test_a_huge_preset_is_stored_by_name(load):
    config = load_config({"prior": {"preset": "random", "components": 2000, "dim": 256}})
    assert len(text_of(config)) < 100_000
    np.testing.assert_array_equal(load(text_of(config)).prior.w, config.prior.w)


@pytest.mark.parametrize(
    ("name", "vertices", "neighbours", "cosine"),
    [
        ("tetrahedron", 4, 3, -1 / 3),
        ("octahedron", 6, 4, 0),
        ("hexahedron", 8, 3, 1 / 3),
        ("icosahedron", 12, 5, 5**-0.5),
        ("dodecahedron", 20, 3, 5**0.5 / 3),
    ],
)
def test_the_solids_are_regular(name, vertices, neighbours, cosine):
    config = load_config(preset=name)
    cosines = config.prior.mu @ config.prior.w.T
    np.testing.assert_allclose(np.diag(cosines), np.ones(vertices))
    assert (np.isclose(cosines, cosine).sum(axis=1) == neighbours).all()
    assert config.target == 0
    if name != "tetrahedron":
        expected = (2 + cosine) / (5 + 4 * cosine) ** 0.5
        assert config.task.w @ config.prior.w[0] == pytest.approx(expected)


def test_a_run_too_large_for_memory_is_refused():
    config = {"prior": {"preset": "random", "components": 65_536}, "diagnostics": True}
    with pytest.raises(InputError, match="GB of memory"):
        iclbayes.risk(config, k="0..100000")


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 2**64))
def test_numbers_survive_text(real, whole):
    assert parse_number(repr(real)) == real
    assert parse_integer(f"{whole:_}") == whole


FRAGMENTS = [*"\n\n\n  :,-[]{}#'\"\t|>?%\x01", ": ", "&a ", "*a", "..", "1", "1e400", "/", "~", "é"]


@pytest.mark.filterwarnings("ignore:fuzz holds no settings")
@settings(max_examples=400)
@given(st.lists(st.sampled_from([*FRAGMENTS, "prior", "task", "mu", "k", "seed", "preset"])))
@example(["seed: 1\n", "prior:\n", "  mu: [[1]]\n", "k: ~"])
def test_any_text_is_read_whole_or_refused_in_one_line(pieces):
    try:
        document = parse_document("".join(pieces), "fuzz")
        layer = read_risk_layer(document)
    except InputError as error:
        (line,) = str(error).splitlines()
        assert line.startswith("fuzz")
    else:
        written = {key for key, value in leaves(document.data) if value is not None}
        assert layer.values.keys() == written


def test_a_later_preset_keeps_only_the_sizes_that_it_takes():
    config = {"prior": {"preset": "basis", "dim": 5}}
    assert load_config(config, preset="octahedron").prior.dim == 3
    assert load_config(config, preset="random").prior.dim == 5
