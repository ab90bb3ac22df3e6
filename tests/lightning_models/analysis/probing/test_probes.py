import itertools

import numpy as np
import pytest
import torch
from torch import nn

import iclbayes
from engine.scoring.read_outs import Sums, fit_read_outs, r_squared, resampling_counts
from iclbayes import InputError, InputWarning, probe
from lightning_models.analysis.probing.layers import Layers
from tests.hmm_ginc import naive
from tests.lightning_models.networks import tiny
from tests.lightning_models.training import tiny as runs

URNS = iclbayes.load_problem({"urns": {"colours": 4, "urns": 3, "alpha": 3}})


class Planted(nn.Module):
    """Exact Bayes on the urns. The posterior first appears in `planted`, beside the token."""

    def __init__(self, uses_it=True):
        super().__init__()
        self.embed = nn.Embedding(4, 6)
        self.early = nn.Linear(6, 6)
        self.planted = nn.Tanh()
        self.late = nn.Linear(9, 9)
        self.uses_it = uses_it

    def forward(self, tokens):
        posterior = torch.tensor(URNS.beliefs({"tokens": tokens.numpy()})["member"]).float()
        state = self.planted(torch.cat([self.early(self.embed(tokens)), posterior / 100], -1))
        self.late(state)
        weights = 100 * state[..., 6:] if self.uses_it else posterior
        return (weights @ torch.tensor(URNS.probabilities).float()).log()


class OnMps(torch.Tensor):
    """As on MPS, a conversion to float64 writes nothing, unless the tensor has been moved first."""

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def double(self):
        return self.to(torch.float64)

    def to(self, *arguments, **options):
        converted = super().to(*arguments, **options)
        return converted * (converted.dtype != torch.float64)


def test_states_leave_the_device_before_they_become_float64():
    network = nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 4))
    network[0].register_forward_hook(lambda module, inputs, output: output.as_subclass(OnMps))
    batch = {"tokens": np.tile(np.arange(4), (3, 1))}
    layers, weights = Layers(network, ["0"], batch), network[0].weight.detach()
    np.testing.assert_array_equal(layers.states(batch)["0"][0], weights)
    expected = network[1](weights[-1]).softmax(-1).detach()
    np.testing.assert_allclose(layers.last_prediction(batch, {})[0], expected, rtol=1e-5)


@pytest.mark.parametrize("uses_it", [True, False])
def test_a_planted_signal_is_found_where_it_is_and_patching_tells_if_it_is_used(uses_it):
    torch.manual_seed(0)
    layers = ["late", "embed", "early", "planted"]
    result = probe(Planted(uses_it), URNS, layers=layers, length=40, prompts=400, recent=1)
    assert result.layer.values.tolist() == ["embed", "early", "planted", "late"]
    found = result.sel(network="trained", target="member")
    assert (found.r2_low[2:] > 0.999).all()
    np.testing.assert_allclose(found.r2[:2], found.recent_r2, atol=2e-3)
    assert found.recent_r2_high < 0.3
    # After one token, that token tells all.
    assert found.recent_r2_by_position[0] > found.recent_r2_by_position[-1]
    for name in ("patch_effect", "probe_patch_effect"):
        np.testing.assert_allclose(found[name], [0, 0, uses_it, 0], atol=2e-3)


def test_a_read_out_is_least_squares_and_its_interval_covers():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3, 2000, 4, 3)) * [1e-3, 1, 1e3] + 5
    targets = states @ [[1e3], [1], [0]] + rng.normal(size=(3, 2000, 4, 1))
    fitting, tuning = Sums(), Sums()
    for part in np.split(np.arange(2000), 4):
        fitting.add(states[0, part], {"y": targets[0, part]})
    tuning.add(states[1], {"y": targets[1]})
    read = fit_read_outs(fitting, tuning)["y"]
    design = np.c_[states.reshape(3, -1, 3)[0], np.ones(8000)]
    plain = design @ np.linalg.lstsq(design, targets[0].reshape(-1, 1))[0]
    np.testing.assert_allclose(read(states[0]).reshape(-1, 1), plain, atol=0.15)
    errors = np.square(read(states[2]) - targets[2]).sum(axis=(1, 2)).reshape(40, 50).T
    deviations = np.square(targets[2] - targets.mean()).sum(axis=(1, 2)).reshape(40, 50).T
    _, low, high = r_squared(errors, deviations, resampling_counts(50, rng))
    assert ((low < 2 / 3) & (high > 2 / 3)).sum() >= 34  # 38, less 3 standard errors.


def test_noise_is_not_read_on_held_out_sequences():
    class Noise(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide = nn.Identity()

        def forward(self, tokens):
            return 0 * self.wide(torch.randn(*tokens.shape, 300))[..., :4]

    assert abs(probe(Noise(), URNS, layers="wide", length=8, prompts=100).r2).max() < 0.1


@pytest.mark.parametrize("eps", [0, 0.1])
def test_gincs_entity_and_property_match_enumeration(eps):
    model = naive.tiny_model(1, concepts=9, zeros=0)
    tokens = model.memory.ravel()[[1, 5, 0, 4]]
    found = iclbayes.ginc_infer(model, tokens, predictor="smoothed", eps=eps)
    assert found.entity_posterior[0].isnull().all()
    for seen in range(1, 5):
        joint = np.zeros(model.states)
        paths = itertools.product(*(np.flatnonzero(model.memory == t) for t in tokens[:seen]))
        for path, concept in itertools.product(paths, range(9)):
            moves = naive.transition(model, concept, eps)[path[:-1], path[1:]]
            joint[path[-1]] += model.start[concept, path[0]] * moves.prod()
        joint = joint.reshape(model.memory.shape) / joint.sum()
        np.testing.assert_allclose(found.entity_posterior[seen], joint.sum(axis=1), atol=1e-12)
        np.testing.assert_allclose(found.property_posterior[seen], joint.sum(axis=0), atol=1e-12)


def test_the_beliefs_give_bayess_predictions():
    def beliefs(problem):
        batch = problem.training_batch(seed=0, step=0, size=5, length=7, rows=slice(5))
        return problem.beliefs(batch), batch, next(iter(problem.predictors().values()))

    found, batch, bayes = beliefs(iclbayes.load_problem())
    np.testing.assert_allclose((found["w"] * batch["x"]).sum(-1), bayes(**batch), atol=1e-10)
    chains = iclbayes.load_problem({"markov": {"chains": 3}})
    found, batch, bayes = beliefs(chains)
    rows = chains.transitions[:, batch["tokens"]]
    np.testing.assert_allclose(np.einsum("ptm,mpts->pts", found["member"], rows), bayes(**batch))
    found, batch, _ = beliefs(iclbayes.load_problem(runs.GINC))
    exact = iclbayes.ginc_infer(runs.GINC, batch["tokens"]).isel(position=slice(1, None))
    for name, belief in found.items():
        np.testing.assert_allclose(belief, exact[f"{name}_posterior"])


@pytest.mark.parametrize(
    ("problem", "architecture", "layers", "targets"),
    [
        ("ginc", "lstm", ["embed", "lstm", "hidden"], ["concept", "entity", "property"]),
        ("regression", "transformer", ["embed", "blocks.0", "norm"], ["component", "w"]),
    ],
)
def test_a_run_is_probed_at_each_snapshot(problem, architecture, layers, targets, tmp_path):
    iclbayes.train(runs.config(problem, architecture, training={"snapshots": 2}), tmp_path)
    result = probe(tmp_path, prompts=120)
    assert result.r2.dims == ("network", "target", "layer")
    assert (result.layer.values.tolist(), result.target.values.tolist()) == (layers, targets)
    np.testing.assert_array_equal(result.r2_by_step[-1], result.r2.sel(network="trained"))
    first = probe(
        iclbayes.load_run(tmp_path, result.step.values[0]),
        prompts=120,
        length=result.sizes["position"],
    )
    np.testing.assert_allclose(result.r2_by_step[0], first.r2.sel(network="trained"))
    # A prompt and its donor end in the same token, so their embeddings are equal.
    assert not result.patch_effect.sel(layer="embed").any()
    assert (result.r2[0] != result.r2[1])[:, -1].all()
    assert iclbayes.plot(result).axes


def test_a_hugging_face_models_blocks_are_found_and_it_is_left_unchanged():
    model = tiny.model(5, kind="llama").train()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    result = probe(model, URNS, length=12, prompts=80)
    names = ["embed_tokens", "layers.0", "layers.1", "norm"]
    assert result.layer.values.tolist() == [f"model.{name}" for name in names]
    assert model.training
    assert not any(layer._forward_hooks for layer in model.modules())
    torch.testing.assert_close(model.state_dict(), before)
    assert result.patch_effect[0, 2] == pytest.approx(result.patch_effect[0, 3].item(), abs=1e-5)


def test_a_belief_that_never_varies_is_left_out():
    one_concept = {**runs.GINC, "preset": "one-concept"}
    with pytest.warns(InputWarning, match="concept never varies"):
        result = probe(iclbayes.LSTM(vocabulary=12, width=4), one_concept, prompts=40, length=8)
    assert result.target.values.tolist() == ["entity", "property"]
    assert "patch_effect" not in result


def test_mistakes():
    network = iclbayes.Transformer(vocabulary=4, context=16, layers=1, width=8)
    for options, words in (
        ({"layers": "embd"}, "did you mean 'embed'"),
        ({"layers": "blocks.0.dropout"}, "called once"),
        ({"length": 17}, "holds up to 16"),
    ):
        with pytest.raises(InputError, match=words):
            probe(network, URNS, prompts=40, **options)
