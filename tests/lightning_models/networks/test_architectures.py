"""Every row of the table of architectures, for vectors in both layouts and for tokens."""

import numpy as np
import pytest
import torch

import iclbayes
from iclbayes import InputError, load_run, train
from iclbayes.training_configs import load_train_config
from lightning_models.networks.architectures import ARCHITECTURES
from lightning_models.networks.layouts import pair
from lightning_models.runs.directory import initial_network
from tests.tiny_results import OWN_DATA_RUN

NETWORKS = [{"architecture": name} for name in ARCHITECTURES if name != "hugging-face"]
NETWORKS += [
    {"architecture": "hugging-face", "options": {"model_type": name}}
    for name in ("gpt2", "llama", "mamba")
]
PROBLEMS = {
    "interleaved": {},
    "paired": {"network.tokens": "paired"},
    "tokens": {"urns": {"colours": 3}},
}


def config(network, problem):
    return {**OWN_DATA_RUN, "network": {**network, "layers": 1, "width": 8}, **PROBLEMS[problem]}


@pytest.mark.filterwarnings("error::iclbayes.InputWarning")  # Such as that it is not causal.
@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("network", NETWORKS, ids=str)
def test_it_trains_and_is_loaded_as_it_was_validated(network, problem, tmp_path):
    metrics = train(config(network, problem), tmp_path)
    run = load_run(tmp_path)
    start = initial_network(run.config).state_dict()
    assert any((weight != start[name]).any() for name, weight in run.network.state_dict().items())
    batch = run.config.problem.validation_set(seed=0, size=4, length=4, context=None)
    if "tokens" in batch:
        loss = iclbayes.token_predictor(run).losses(batch["tokens"])
    else:
        loss = (iclbayes.regression_predictor(run)(batch["x"], batch["y"]) - batch["y"]) ** 2
    np.testing.assert_allclose(metrics.val_loss[-1], loss.mean(), rtol=1e-5)


def test_a_paired_token_holds_the_query_and_the_pair_before_it():
    x, y = torch.tensor([[[1.0, 2], [3, 4], [5, 6]]]), torch.tensor([[7.0, 8, 9]])
    assert pair(x, y)[0].tolist() == [[1, 2, 0, 0, 0], [3, 4, 1, 2, 7], [5, 6, 3, 4, 8]]


def test_paired_tokens_are_probed_at_every_pair(tmp_path):
    train(config({"architecture": "attention-only"}, "paired"), tmp_path)
    result = iclbayes.probe(tmp_path, prompts=200, checkpoints=False)
    assert result.position.values.tolist() == [0, 1, 2, 3]
    assert not any("expand" in name for name in load_run(tmp_path).network.state_dict())


def test_one_layer_of_linear_attention_can_take_a_gradient_step():
    sizes = {"architecture": "linear-attention", "heads": 1, "positions": "none"}
    network = initial_network(load_train_config(config(sizes, "paired")))
    (block,), eye = network.blocks, torch.eye(8)
    with torch.no_grad():
        for weight in network.parameters():
            weight.zero_()
        network.embed.weight.copy_(eye[:, :7])
        query, key, value = block.query_key_value.weight.view(3, 8, 8)
        query[:3], key[:3], value[7] = eye[:3], eye[3:6], eye[6]
        block.merge.weight.copy_(eye / block.scale)
        network.read_out.weight[0, 7] = 0.1
    x, y = iclbayes.sample_pretraining(None, 5, 4)[:2]
    expected = [0.1 * np.einsum("pk,pkd,pd->p", y[:, :k], x[:, :k], x[:, k]) for k in range(4)]
    found = iclbayes.regression_predictor(network)(x, y)
    np.testing.assert_allclose(found.T, expected, atol=1e-5)


def hugging_face(options, **sizes):
    network = {"architecture": "hugging-face", "options": options, **sizes}
    return initial_network(load_train_config({"urns": {"colours": 3}, "network": network}))


def test_a_hugging_face_network_gets_the_sizes_and_its_own_options():
    own = hugging_face(
        {"model_type": "gpt2", "n_head": 4}, layers=2, width=8, dropout=0.25
    ).model.config
    found = own.n_layer, own.n_embd, own.n_head, own.n_inner, own.attn_pdrop, own.vocab_size
    assert found == (2, 8, 4, 32, 0.25, 3)


@pytest.mark.parametrize(
    ("options", "sizes", "words"),
    [
        ({}, {}, "options.model_type: is missing"),
        ({"model_type": "lama"}, {}, "did you mean 'llama'"),
        ({"model_type": "t5"}, {}, "unknown causal model type"),
        ({"model_type": "mamba"}, {"heads": 2}, "heads: does not apply"),
        ({"model_type": "gpt2", "n_embd": 8}, {"width": 16}, "width: does not apply"),
        ({"model_type": "gpt2", "n_heads": 2}, {}, "did you mean 'n_head'"),
        ({"model_type": "gpt2", "_attn_implementation": "a/b"}, {}, "unknown option"),
        ({"model_type": "gpt2"}, {"width": 9}, "cannot have these sizes"),
    ],
)
def test_a_bad_hugging_face_config_is_refused(options, sizes, words):
    with pytest.raises(InputError, match=words):
        hugging_face(options, **sizes)
