"""Each of the papers' claims, on the data behind its figure."""

from functools import partial

import numpy as np
import pytest

from engine.core.config.stack import load_stack
from hmm_ginc import comparison
from iclbayes import InputError, compare, load_result, plot, reproduce, summarize
from iclbayes.figures import networks, phases, training_sweeps
from tests.support import assert_refused, assert_within_errors, run

pytestmark = pytest.mark.slow


@pytest.fixture
def figure(tmp_path):
    def data(name, **options):
        reproduce(name, tmp_path, **options)
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return load_result(tmp_path / f"{name}.nc")

    return data


@pytest.fixture
def _small_ginc_comparisons(monkeypatch):
    """Shrink the parts of a run and of its comparison that `steps` and `prompts` do not."""
    monkeypatch.setattr(comparison, "ginc_orderings", partial(comparison.ginc_orderings, sets=2))
    few = {"data.validation_size": 8}
    monkeypatch.setattr(training_sweeps, "load_stack", lambda c: load_stack({**c, **few}))
    documents = comparison.validation_documents
    monkeypatch.setattr(
        comparison, "validation_documents", lambda data, _, context: documents(data, 4, context)
    )
    monkeypatch.setattr(comparison, "_MAX_PROMPTS_PER_ORDERING", 2)
    monkeypatch.setattr("hmm_ginc.baselines._COUNTED_DOCUMENTS", (20, 1024))


def test_the_prior_is_a_regular_tetrahedron_and_the_task_is_nearest_its_target(figure):
    result = figure("prior")
    np.testing.assert_allclose(
        result.centre.values @ result.centre.values.T, (4 * np.eye(4) - 1) / 3, atol=1e-12
    )
    assert (np.diff(result.centre.values @ result.task.values) < 0).all()


def test_less_task_noise_reweights_more(figure):
    last = figure("reweighting", prompts=4000).isel(k=-1)
    for part in ("mu", "w"):
        assert (last[f"psi_{part}"].sel(component=[1, 2, 3]).diff(f"delta_{part}") < 0).all()
    weight = last.posterior_weight.sel(component=0)
    assert weight[0, 0] > 0.999 > 0.8 > weight[-1, -1]


def test_more_task_noise_shifts_faster(figure):
    result = figure("shifting", prompts=4000).sel(k=[0, 8, 32, 127])
    for distance in (result.mu_distance, result.w_distance):
        assert (distance.diff("k") < 0).all()
        assert (distance.sel(k=8, component=[1, 2, 3]).diff("delta") < 0).all()


def test_the_retrieval_risk_dips_and_rises_while_the_learning_risk_falls(figure):
    result = figure("risks")
    summary, last = summarize(result), result.isel(k=-1)
    assert (summary.best_k_low > 0).all()
    rise = last.retrieval_risk - summary.best_retrieval_risk
    assert (
        rise > 5 * np.hypot(last.retrieval_risk_stderr, summary.best_retrieval_risk_stderr)
    ).all()
    assert ((rise / summary.best_retrieval_risk).diff("delta") < 0).all()
    assert (result.learning_risk.isel(k=slice(None, None, 16)).diff("k") < 0).all()


def test_the_learning_risk_ascends_early_in_every_dimension(figure):
    result = figure("early-ascent")
    assert (result.dim.values.tolist(), result.k[-1]) == ([1, 2, 3, 5, 8], 2**17)
    assert summarize(result).early_ascent.all()
    assert (result.learning_risk.isel(k=-1) < 1e-3).all()


def test_risks_stay_under_their_bounds_with_a_slope_of_minus_two_and_a_u_shape(figure):
    result = figure("bounds")
    assert result.precision_reached.all()
    for mode in ("learning", "retrieval"):
        assert (
            result[f"{mode}_risk"] - 4.5 * result[f"{mode}_risk_stderr"] < result[f"{mode}_bound"]
        ).all()
    tail = result.learning_risk.isel(delta=slice(1, None)).sel(k=slice(1e5, None))
    np.testing.assert_allclose(np.polyfit(np.log(tail.k), np.log(tail.T), 1)[0], -2, atol=0.01)
    for curve in (
        result.theorem4_form.isel(delta=0).dropna("k"),
        result.retrieval_bound.isel(delta=1),
    ):
        assert curve.min() < 0.6 * min(curve[0], curve[-1])


def test_labels_of_zero_retrieve_and_then_lose_the_task(figure):
    result = figure("zero-shot", prompts=50_000)
    risks = result.retrieval_risk
    assert risks.min() < risks[0] / 10 < 1.9 < risks[-1]
    assert (risks - 4.5 * result.retrieval_risk_stderr < result.zero_shot_bound).all()
    assert result.lemma5_form.dropna("k").k.values[[0, -1]].tolist() == [33, 255]


def test_the_demo_shows_both_effects(figure):
    result = figure("scalar-demo")
    assert result.posterior_weight[-1].max() > 0.9
    distance = abs(result.shifted_mu - result.token.mean())
    assert (distance[-1] < distance[0] / 2).all()


def test_the_discrete_prior_approaches_ridge(figure):
    gaps = figure("task-diversity", prompts=200).ridge_gap.sel(k=8)
    assert (gaps.diff("components") < 0).all()
    # Against one independent draw of the prior, so only roughly.
    ratios = gaps.sel(components=[4, 64, 1024, 4096]) / [1.8, 0.25, 0.027, 0.007]
    assert (abs(np.log(ratios)) < np.log(2)).all()


def test_examples_help_only_if_pretraining_had_the_concepts(figure, monkeypatch):
    monkeypatch.setattr("hmm_ginc.validation._MAX_PROBABILITIES", 0)  # The figure needs no losses.
    result = figure("ginc", prompts=400)
    smoothed = result.sel(predictor="smoothed")
    for name in ("accuracy", "true_concept_posterior"):
        assert smoothed[name][0, -1] > smoothed[name][0, 0] + 0.15
        assert smoothed[name][-1, 0] > smoothed[name][0, 0] + 0.3
    assert (
        smoothed.ablation_accuracy.sel(ablation=["one-concept", "random-tokens", "unseen"]) < 0.35
    ).all()
    spread = result.ordering_accuracy.max("ordering") - result.ordering_accuracy.min("ordering")
    assert spread.sel(predictor="smoothed").max() > 0.1
    assert spread.sel(predictor="prompt_aware").max() == 0


def test_sparse_bayes_beats_the_lasso_which_beats_least_squares(figure):
    risks = figure("garg", prompts=40).learning_risk
    assert risks.sel(setting="no shift", predictor="least_squares", k=25) < 1e-9
    assert risks.sel(setting="half-subspace", predictor="least_squares", k=12) < 1e-9
    sparse = risks.sel(setting="sparse", predictor=["bayes", "lasso", "least_squares"], k=12)
    assert (sparse.diff("predictor") > 0).all()


def test_dmmse_wins_on_its_pool_and_approaches_ridge_on_new_tasks(figure):
    result = figure("raventos", prompts=32)
    np.testing.assert_allclose(result.mean_gap, result.bayes_gap.mean("k"))
    risks = result.mean_learning_risk.sel(components=16)
    ratios = risks.sel(predictor="discrete_mmse") / risks.sel(predictor="ridge")
    assert ratios.sel(tasks="pool") < 0.7 < 1.5 < ratios.sel(tasks="new")
    gaps = result.mean_gap.sel(predictor="ridge", tasks="new", components=[2**4, 2**12, 2**20])
    assert (gaps.diff("components") < 0).all()
    drawn = result.sel(predictor="discrete_mmse", tasks="pool")
    top = (drawn.mean_learning_risk + 1.96 * drawn.mean_learning_risk_stderr).max() / 8
    band = plot(result).axes[0].collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(top.item())


@pytest.mark.usefixtures("_small_ginc_comparisons")
def test_the_figures_that_train_run_and_resume(figure, tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "_SMALL_SERIES", {"noise": [1], "components": [8], "dim": [2]})
    monkeypatch.setattr(phases, "_SMALL_POOLS", [4, 16])
    first = figure("transformer", steps=2, prompts=20, threads=1)
    assert first.bayes_gap.shape == (3, 32)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/checkpoints/*")}
    assert figure("transformer", steps=2, prompts=20, threads=1).identical(first)
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps

    table = figure("ginc-networks", steps=1, prompts=4, threads=1)
    # After one step a network is still about uniform, so each run is in its vocabulary's cell.
    excess = abs(table.val_loss - np.log(table.vocabulary))
    assert excess.sel(network="lstm").max() < 0.05
    assert excess.sel(network="4-layers").max() < 0.3
    assert (table.val_loss > table.bayes_val_loss).sum() == 6
    assert table.ablation_accuracy.notnull().all()

    diagram = figure("phase-diagram", steps=2, prompts=4, threads=1)
    (run_directory,) = tmp_path.glob("runs/chains=16-*")
    weights = compare(run_directory, prompts=4, threads=1).mixture_weight
    retrieval = weights.sel(reference="bayes") + weights.sel(reference="unigram_retrieval")
    assert 0 < retrieval.max() > retrieval.min() < 1
    np.testing.assert_allclose(diagram.retrieval_weight.sel(chains=16), retrieval, atol=1e-6)


@pytest.mark.slow
@pytest.mark.usefixtures("_small_ginc_comparisons")
def test_the_figure_of_probes_asks_every_network_about_five_concepts(figure):
    r2 = figure("probes", steps=1, prompts=40, threads=1).r2.sel(target="concept")
    assert r2.count("layer").values.tolist() == [[3, 3], [5, 5], [3, 3]]


def test_bad_requests_are_refused(tmp_path):
    assert_refused(run("reproduce", "risk", "-o", tmp_path), "did you mean 'risks'")
    with pytest.raises(InputError, match="trains nothing"):
        reproduce("all", tmp_path, paper_size=True)


@pytest.mark.slow
def test_the_figures_of_sequences_hold_their_runs_own_numbers(figure, tmp_path):
    stages = figure("induction-stages", steps=2, prompts=20, threads=1)
    expected = compare(next(tmp_path.glob("runs/seed=0-*")), prompts=20, threads=1)
    np.testing.assert_allclose(stages.mixture_weight, expected.mixture_weight, atol=1e-6)

    geometry = figure("belief-geometry", steps=2, prompts=40, threads=1)
    missed = np.square(geometry.read_out - geometry.belief).sum(["point", "state"])
    variation = np.square(geometry.belief - geometry.belief.mean("point")).sum()
    np.testing.assert_allclose(geometry.r2, 1 - missed / variation, atol=1e-3)


def test_one_layer_of_linear_attention_learns_one_gradient_step(figure):
    result = figure("linear-attention", steps=400, prompts=20_000, threads=1)
    assert_within_errors(
        result.sel(predictor="one_step"), "learning_risk", result.one_step_risk.values
    )
    assert 1 < result.mean_ratio < 1.05 + 3 * result.mean_ratio_stderr
