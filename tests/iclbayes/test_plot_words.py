"""The words and the colours that every plot shares."""

import json

import pytest
from matplotlib.figure import Figure

from iclbayes import load_config, plot
from iclbayes.plotting import evaluation
from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.style import CANVAS, Canvas
from iclbayes.plotting.titles import describe_problem, describe_test
from tests import tiny_results

POOL = {"prior.preset": "gaussian-tasks"}
SPARSE = {"prior": {"preset": "sparse", "dim": 6, "sparsity": 2}}


def resolved(config):
    return load_config(config).settings()


@pytest.mark.parametrize(
    ("config", "unsaid", "words"),
    [
        ("sparse", [], "sparse, 3 of 20"),
        (SPARSE, [], "sparse, 2 of 6"),
        (SPARSE, ["prior.sparsity"], "sparse in 6 dimensions"),
        (SPARSE, ["prior.dim"], "sparse, 2 nonzero"),
        ("gaussian", [], "Gaussian tasks in 20 dimensions"),
        (POOL, [], "a pool of 16 tasks in 8 dimensions, noise 0.5"),
        (POOL, ["prior.components", "prior.sigma_y"], "a pool of tasks in 8 dimensions"),
        (POOL, ["prior.preset"], "regression"),
        (None, ["seed"], r"the tetrahedron prior, $\delta$ = 1/16"),
        (None, ["prior.delta"], "the tetrahedron prior"),
        ("basis", ["prior.delta_w"], r"the basis prior in 3 dimensions, $\delta_\mu$ = 1/16"),
        ("random", ["prior.delta"], "a mixture of 16 Gaussians in 3 dimensions"),
    ],
)
def test_a_prior_in_words(config, unsaid, words):
    assert describe_problem(resolved(config), unsaid) == words


@pytest.mark.parametrize(
    ("name", "unsaid", "words"),
    [
        ("pool-evaluation", [], "a pool of 4 urns with 3 colours"),
        ("pool-evaluation chains", ["markov.chains"], "a pool of Markov chains with 3 states"),
        ("ginc-evaluation", [], "GINC, 12 tokens"),
        ("ginc-comparison", [], "GINC, 12 tokens"),
        ("ginc-comparison", ["ginc.model.vocabulary"], "GINC"),
        ("comparison", [], "Coin"),
    ],
)
def test_other_problems_in_words(name, unsaid, words):
    assert describe_problem(json.loads(tiny_results.result(name).config), unsaid) == words


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (POOL, "the pool's tasks"),
        (POOL | {"task.prior.preset": "gaussian"}, "new tasks"),
        (POOL | {"task.label_noise": 0}, "the pool's tasks, label noise 0"),
        ("gaussian", "tasks from the prior"),
        ({"prior.preset": "gaussian", "task.shift": "skewed"}, "skewed inputs"),
        ({"prior.preset": "gaussian", "task.shift": "scaled-x"}, "inputs scaled by 2"),
        ({"prior.preset": "gaussian", "task.shift": "noisy"}, "noisy labels"),
        ({"task.labels": "zero"}, "one task, zero labels"),
    ],
)
def test_a_test_in_words(config, words):
    assert describe_test(resolved(config)) == words


def test_predictors_that_can_meet_differ_in_colour():
    shared = ["model", "matched", "mine", "yours"]
    for names in (
        "bayes ridge least_squares discrete_mmse nearest_neighbours averaging lasso "
        "gradient_descent one_step",
        "bayes inference unigram_retrieval unigram_inference",
        "strict smoothed prompt_aware bigram",
    ):
        styles = predictor_styles([*shared, *names.split()])
        assert len({style["color"] for style in styles.values()}) == len(styles)


def test_a_users_predictor_keeps_its_colour():
    alone = predictor_styles(["mine"])["mine"]
    assert predictor_styles(["yours", "ridge", "model", "mine"])["mine"] == alone
    many = [f"net {number}" for number in range(20)]
    styles = predictor_styles(many)
    assert styles == predictor_styles(reversed(many))
    assert len({(style["color"], style["ls"]) for style in styles.values()}) == 20


def test_a_plot_can_be_a_row_of_a_larger_figure():
    figure = Figure(figsize=(9, 6), layout="constrained")
    for row in figure.subfigures(2):
        token = CANVAS.set(Canvas(figure=row))
        try:
            assert evaluation.draw(tiny_results.result("evaluation")) is row
        finally:
            CANVAS.reset(token)
    figure.draw_without_rendering()
    for row in figure.subfigs:
        assert row.get_suptitle().startswith("The tetrahedron prior")
        assert row.bbox.contains(*row.legends[0].get_window_extent().p0)


def test_a_problem_named_after_the_network_gets_no_capital():
    title = plot(tiny_results.result("regression-comparison")).get_suptitle()
    assert "; the octahedron prior" in title.replace("\n", " ")
