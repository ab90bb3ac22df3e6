import copy
import json
import os
import pickle

import numpy as np
import pytest
import torch
import transformers

import iclbayes
from iclbayes import InputError, InputWarning, compare, ginc_predictor, token_predictor
from tests.lightning_models.networks import tiny
from tests.lightning_models.training import tiny as runs

MARKOV = {"markov": {"states": 4, "chains": 3}, "length": 12, "prompts": 40}
TOKENS = np.random.default_rng(0).integers(12, size=(5, 9))


@pytest.mark.parametrize(("kind", "offset"), [("gpt2", None), ("llama", 0), ("llama", 3)])
def test_the_offset_shifts_the_ids_and_renormalises(kind, offset):
    shift = 1 if offset is None else offset
    model = tiny.model(12 + shift, 40, kind).train()
    predictor = ginc_predictor(model, offset)
    found, every = predictor(TOKENS), token_predictor(model, offset)(TOKENS)
    assert model.training
    assert predictor.context == 40
    kept = model.eval()(torch.tensor(TOKENS) + shift).logits.softmax(-1)[..., shift:].detach()
    np.testing.assert_allclose(every, kept / kept.sum(-1, keepdim=True), rtol=1e-5)
    np.testing.assert_allclose(found, every[:, -1], rtol=1e-5)


@pytest.mark.parametrize("vocabulary", [12, 14])
def test_a_vocabulary_that_does_not_fit_names_the_offset(vocabulary):
    model = tiny.model(vocabulary)
    with pytest.raises(InputError, match="offset"):
        iclbayes.ginc_evaluate(runs.GINC, ginc_predictor(model))
    with pytest.raises(InputError, match="offset"):
        iclbayes.evaluate(token_predictor(model), {"urns": {"colours": 12}}, prompts=8, length=32)
    with pytest.raises(InputError, match="offset"):
        iclbayes.probe(model, runs.GINC, prompts=40, length=20)


def test_prompts_past_the_context_are_marked():
    result = iclbayes.ginc_evaluate(runs.GINC, ginc_predictor(tiny.model(13, context=20)))
    too_long = result.too_long.sel(predictor="model", example_length=3)
    assert too_long.values.tolist() == [False, False, True]


def test_much_probability_on_dropped_ids_is_reported():
    model = tiny.model(13, kind="llama")
    model.lm_head = torch.nn.Linear(16, 13)
    model.lm_head.bias.data[0] = 9
    with pytest.warns(InputWarning, match="another offset"):
        ginc_predictor(model)(TOKENS)


def test_models_that_are_not_causal_are_refused():
    with pytest.raises(InputError, match="not causal"):
        ginc_predictor(tiny.model(13, kind="bert", intermediate_size=8))
    with pytest.raises(InputError, match="AutoModelForCausalLM"):
        ginc_predictor(tiny.model(13).transformer)
    with pytest.raises(InputError, match="takes tokens"):
        compare(tiny.model(13), problem="tetrahedron")


@pytest.mark.parametrize("problem", ["regression", "ginc", "markov"])
def test_a_runs_networks_give_what_the_run_gives(problem, tmp_path):
    own = {"markov": MARKOV["markov"]} if problem == "markov" else {}
    sizes = {"data": {"validation_size": 100}, "training": {"steps": 4, "snapshots": 2}}
    iclbayes.train(runs.config(problem, **sizes, **own), tmp_path)
    expected = compare(tmp_path, prompts=6)
    networks = {int(s): iclbayes.load_run(tmp_path, s).network for s in expected.step.values}
    found = compare(networks, problem=iclbayes.load_run(tmp_path).config.problem, prompts=6)
    assert found.sizes["step"] > 1
    assert found.equals(expected)
    assert "Transformer at step 4" in iclbayes.plot(found).get_suptitle()


def test_a_trainers_checkpoints_lie_along_step(tmp_path):
    models = {step: tiny.model(5, seed=step) for step in (1000, 200)}
    for step, model in models.items():
        model.save_pretrained(tmp_path / f"checkpoint-{step}")
    found = compare(tmp_path, problem=MARKOV)
    assert found.step.values.tolist() == [200, 1000]
    assert found.equals(compare(models, problem=MARKOV))
    assert found.kl.equals(iclbayes.evaluate(token_predictor(models[1000]), MARKOV).kl)
    assert json.loads(found.config)["network"]["offset"] == 1
    assert compare(tmp_path, problem=MARKOV, checkpoints=False).step.values.tolist() == [1000]


def test_a_risk_configs_sizes_hold_for_an_own_network():
    network = iclbayes.LSTM(dim=3, width=4)
    found = compare(network, problem={"k": [0, 40], "prompts": 24})
    assert found.k.values.tolist() == [0, 40]
    assert found.prompts.max() == 24
    assert not found.beyond_training.any()


def test_mistakes_in_giving_networks():
    model = tiny.model(5)
    for given, options, words in (
        (model, {}, "needs its problem"),
        ({1: model, 2: model}, {"problem": MARKOV}, "same network"),
        (model, {"problem": MARKOV, "checkpoints": {1: copy.deepcopy(model)}}, "first argument"),
        ([model], {"problem": MARKOV}, "step: network"),
        (model, {"problem": MARKOV, "length": 300}, "256"),
    ):
        with pytest.raises(InputError, match=words):
            compare(given, **options)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_loading_runs_no_code_and_invents_no_weights(tmp_path):
    def refused(folder, words):
        with pytest.raises(InputError, match=words) as caught:
            compare(tmp_path / folder, problem=MARKOV)
        assert "\n" not in str(caught.value)

    model = tiny.model(5, kind="llama")
    model.config.save_pretrained(tmp_path / "pickled")
    torch.save(model.state_dict(), tmp_path / "pickled/pytorch_model.bin")
    assert compare(tmp_path / "pickled", problem=MARKOV).equals(compare(model, problem=MARKOV))
    (tmp_path / "pickled/pytorch_model.bin").write_bytes(pickle.dumps(Trap(tmp_path / "ran"), 2))
    refused("pickled", "never run")

    model.save_pretrained(tmp_path / "remote")
    code = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "remote/config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": code})
    )
    (tmp_path / "remote/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    refused("remote", "never run")
    assert not (tmp_path / "ran").exists()

    transformers.LlamaModel(model.config).save_pretrained(tmp_path / "headless")
    refused("headless", "lm_head.weight, which would be random")
    refused("absent", "no such folder")


def test_our_module_trains_a_hugging_face_model_on_the_shifted_ids():
    model = tiny.model(13)
    loss = iclbayes.GincModule(model).loss({"tokens": torch.tensor(TOKENS)})
    own = np.take_along_axis(token_predictor(model)(TOKENS[:, :-1]), TOKENS[:, 1:, None], 2)
    assert loss.item() == pytest.approx(-np.log(own).mean(), rel=1e-5)


def test_unused_weights_and_mixed_prompts_are_reported(tmp_path):
    class TimeFirst(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.gru = torch.nn.Embedding(4, 4), torch.nn.GRU(4, 4)

        def forward(self, tokens):
            return self.gru(self.embed(tokens))[0]

    with pytest.warns(InputWarning, match="batch_first"):
        compare(TimeFirst(), problem=MARKOV)
    model = tiny.model(5)
    model.config.n_layer = 1
    model.save_pretrained(tmp_path)
    with pytest.warns(InputWarning, match="weights unused"):
        compare(tmp_path, problem=MARKOV)
    with pytest.raises(InputError, match="wrapper return"):
        compare(torch.nn.Sequential(tiny.model(5)), problem=MARKOV)


@pytest.mark.filterwarnings("ignore:vocabulary. is 10")
def test_a_padded_vocabulary_is_dropped_on_request():
    model, problem = tiny.model(64), {"markov": {"states": 10, "chains": 2}, "length": 4}
    with pytest.raises(InputError, match="give vocabulary=10"):
        iclbayes.compare(model, problem=problem, prompts=5)
    result = iclbayes.compare(model, problem=problem, prompts=5, vocabulary=10)
    tokens, _, truth = iclbayes.load_problem(problem).sample(5, 4)
    with torch.no_grad():
        logs = model(torch.tensor(tokens) + 1).logits[..., 1:11].log_softmax(-1).numpy()
    expected = (truth * (np.log(truth) - logs)).sum(axis=2).mean(axis=0)
    np.testing.assert_allclose(result.kl.sel(predictor="model", pool="seen"), expected, rtol=1e-5)


def test_a_module_for_paired_tokens_is_told_to_say_so():
    network = torch.nn.Linear(7, 1)
    sizes = {"problem": "tetrahedron", "k": "0..3", "prompts": 20}
    with pytest.raises(InputError, match='token_layout = "paired"'):
        iclbayes.compare(network, **sizes)
    network.token_layout = "paired"
    with torch.no_grad():
        network.weight.zero_(), network.bias.zero_()
    found = iclbayes.compare(network, **sizes).loss.sel(predictor="model")
    zero = iclbayes.evaluate(lambda x, y: 0 * y, "tetrahedron", k="0..3", prompts=20)
    np.testing.assert_allclose(found, zero.loss.sel(predictor="model"))
