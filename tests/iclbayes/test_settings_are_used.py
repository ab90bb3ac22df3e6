"""A setting is used or refused, saved work is named by its values, and a stored config reruns."""

import json
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import iclbayes
from iclbayes import InputError, InputWarning, evaluate_references, load_run, train
from tests.support import assert_within_errors, command, saved
from tests.tiny_results import GINC, OWN_DATA_RUN, URNS, Coin, own_data

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

RUN = OWN_DATA_RUN
SMALL = ["--length", 3, "--prompts", 9]


def write(name, config):
    with open(name, "w") as file:
        json.dump(config, file)
    return name


def stored(result):
    return json.loads(result.attrs["config"])


@contextmanager
def pipe(config):
    reading, writing = os.pipe()
    os.write(writing, json.dumps(config).encode())
    os.close(writing)
    yield f"/dev/fd/{reading}"
    os.close(reading)


@pytest.mark.parametrize("from_its_stored_config", [False, True])
def test_a_new_task_prior_keeps_nothing_that_was_derived_for_the_old(from_its_stored_config):
    config = {"prior": {"preset": "gaussian-tasks", "dim": 4, "components": 2}, **RUN}
    metrics = train({**config, "task": {"prior": {"preset": "gaussian-tasks"}}}, "run")
    if from_its_stored_config:
        shutil.rmtree("run")
        train(stored(metrics), "run")
    result = iclbayes.compare("run", task={"prior": {"preset": "gaussian"}}, k=0, prompts=4000)
    # With no examples ridge predicts 0, and E (w'x)² is d.
    assert_within_errors(result.sel(predictor="ridge"), "learning_risk", 4)


def test_a_training_configs_seed_draws_an_evaluations_prompts():
    expected = evaluate_references("urns", length=3, prompts=9, seed=9)
    assert saved("evaluate", "--preset", "urns-lstm", "--set", "seed=9", *SMALL).equals(expected)
    assert saved("evaluate", write("t.json", {"preset": "urns-lstm", "seed": 9}), *SMALL).equals(
        expected
    )
    with pytest.warns(InputWarning, match="give --seed"):
        result = evaluate_references({"ginc": {**GINC, "seed": 3}, "seed": 9})
    assert stored(result)["seed"] == 3


def test_a_section_in_set_is_merged():
    write("u.json", {"urns": {"colours": 2}})
    found = saved("evaluate", "u.json", "--set=urns.urns=2", "--set=urns={seed: 2}", *SMALL)
    assert stored(found)["urns"].items() >= {"colours": 2, "urns": 2, "seed": 2}.items()
    command("train", write("t.json", RUN), "--set=network={heads: 1}", "-o", "run")
    network = load_run("run").config.run.network
    assert (network.layers, network.width, network.heads) == (1, 4, 1)


def test_set_is_merged_with_a_name_that_stands_for_a_section():
    train(RUN, "first")
    write("t.json", {**RUN, "curriculum": True, "start_from": "first"})
    changes = "--set=curriculum.first_dim=1", "--set=start_from.step=1"
    command("train", "t.json", *changes, "--max-steps", 1, "-o", "run")
    command("train", "-o", "run", "--set=device.threads=2")
    run = load_run("run")
    settings = run.config.run
    assert (settings.curriculum.first_dim, settings.curriculum.first_length) == (1, 11)
    assert (settings.start_from.step, settings.device.threads, run.step) == (1, 2, 2)
    with pytest.raises(InputError, match="holds a run with another prior"):
        command("train", "-o", "run", "--set=prior.delta=1")
    write("g.json", {**RUN, "ginc": write("ginc.json", GINC)})
    command("train", "g.json", "--set=ginc.model.concepts=3", "-o", "ginc-run")
    model = load_run("ginc-run").config.problem.pretraining
    assert (model.concepts, model.vocabulary) == (3, 12)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["risk", "--set=task.prior.ridge_sigma_w=1"], "give prior.ridge_sigma_w"),
        (["train", "urns-lstm", "--set=data.draws=by-batch", "-o", "run"], "is for regression"),
        (["train", "--set=device.threads=1", "--threads=2", "-o", "run"], "--threads sets it"),
        (["evaluate", "urns-lstm", "--set=data.length=9"], "does not change an evaluation"),
        (["evaluate", "urns", "--set=length=9", "--length=3"], "--length sets it too"),
        (["evaluate", "published", "--set=prompts.count=9", "--prompts=3"], "--prompts sets it"),
        (["evaluate", "urns", "--set=urns.seed=1", "--set=urns={seed: 2}"], "given twice"),
        (["risk", "--set=task.label_noise=2", "--set=task.shift=noisy"], "contradicts the shift"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        command(*arguments)


def test_a_comparison_takes_its_sizes_from_the_problems_file():
    train({**RUN, "urns": URNS["urns"]}, "urns-run")
    found = saved("compare", "urns-run", "--problem", write("u.json", {**URNS, "length": 2}))
    assert (found.position.values.tolist(), found.prompts) == ([1, 2], 30)
    train(RUN, "run")
    config = {"k": [0, 2], "prompts": 7, "seed": 5, "predictors": "ridge"}
    found = saved("compare", "run", "--problem", write("r.json", config))
    expected = evaluate_references(k=[0, 2], prompts=7, seed=5, predictors="ridge")
    assert found.learning_risk.drop_sel(predictor="model").equals(expected.learning_risk)


@pytest.mark.parametrize("key", ["seed", "length", "prompts"])
def test_saved_points_are_named_by_their_resolved_values(key):
    config = {"run": "evaluate", **URNS, "sweep": {"urns.alpha": [2]}}
    del config["length"]
    iclbayes.sweep({**config, "prompts": np.int64(5)}, "s.nc")
    changed = {**config, "prompts": np.int64(5), key: np.int64(3)}
    alone = {**URNS, "urns.alpha": 2, "length": 128, "prompts": 5, key: 3}
    np.testing.assert_array_equal(
        iclbayes.sweep(changed, "s.nc").kl[0], evaluate_references(alone).kl
    )
    assert iclbayes.plan_sweep({**changed, key: "3"}, "s.nc").saved_points == 1


def test_a_run_that_was_deleted_and_begun_again_is_finished():
    config = {"run": "train", **RUN, "compare": {"prompts": 4}, "sweep": {"seed": [1]}}
    folder = f"s.nc.runs/{iclbayes.sweep(config, 's.nc').run_directory.item()}"
    shutil.rmtree(folder)
    train({**RUN, "seed": 1}, folder, max_steps=1)
    assert iclbayes.plan_sweep(config, "s.nc").saved_points == 0
    iclbayes.sweep(config, "s.nc")
    assert load_run(folder).step == 2


def flipped(share=0.0, target_scale=1.0):
    def draw(rng, prompts, length):
        drawn = iclbayes.sample_pretraining(None, prompts, length, seed=int(rng.integers(99_999)))
        signs = np.where(rng.random((prompts, 1)) < share, -1, 1)
        target = target_scale * drawn.learning_target
        return drawn._replace(y=signs * drawn.y, learning_target=target)

    return draw


def test_a_run_notices_a_small_change_in_its_data():
    config = {**RUN, "data": {"length": 4, "batch_size": 128, "validation_size": 4}}
    train(config, "run", data=flipped(0.002), max_steps=1)
    for other in (flipped(0.004), flipped(0.002, target_scale=2)):
        with pytest.raises(InputError, match="another data= callable"):
            train(config, "run", data=other)
    assert train(config, "run", data=flipped(0.002)).step[-1] == 2


def test_an_evaluations_stored_config_reruns_it_or_says_what_to_pass():
    result = saved("evaluate", "--predictors", "lasso,ridge", "--k", "0..2", "--prompts", 5)
    assert saved("evaluate", write("stored.json", stored(result))).identical(result)

    mine, sizes = {"ridge": iclbayes.ridge(penalty=9)}, {"k": "0..2", "prompts": 5}
    result = iclbayes.evaluate(mine, "tetrahedron", data=own_data, **sizes)
    with pytest.raises(InputError, match=r"iclbayes.evaluate with predictors=\['ridge'\]"):
        evaluate_references(stored(result))
    with pytest.raises(InputError, match=r"with data='own_data'\. Pass data"):
        iclbayes.evaluate(mine, stored(result))
    assert iclbayes.evaluate(mine, stored(result), data=own_data).identical(result)
    assert iclbayes.load_prior(stored(result)).components == 4


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (iclbayes.ginc_evaluate, {"kind": "unseen"}),
        (iclbayes.ginc_evaluate, {"eps": 0.5}),
        (iclbayes.ginc_orderings, {"n_examples": 2, "sets": 1, "prompts": 2}),
        (iclbayes.ginc_theory, {"prompts": 3}),
    ],
)
def test_gincs_stored_configs_rerun_or_say_what_to_pass(function, options):
    result = function(GINC, **options)
    with pytest.raises(InputError, match=f"Pass {next(iter(options))} to that function again"):
        function(stored(result))
    assert function(stored(result), **options).identical(result)


@pytest.mark.parametrize("preset", ["regression-lstm", "paper-raventos"])
def test_a_runs_stored_config_trains_the_same_network(preset):
    config = {**RUN, "preset": preset, "network": {"layers": 1, "width": 4}}
    metrics = train(config, "run")
    assert train(stored(metrics), "again").identical(metrics)


def test_the_stored_config_of_a_run_on_own_code_says_what_to_pass():
    for name, own in (("data", own_data), ("problem", Coin())):
        metrics = train(RUN, name, **{name: own})
        with pytest.raises(InputError, match=f"again as {name}="):
            train(stored(metrics), "without")
        assert train(stored(metrics), f"{name}-again", **{name: own}).identical(metrics)


def test_a_grids_stored_config_needs_none_of_its_files():
    os.mkdir("sub")
    np.savetxt("sub/urns.csv", [[0.2, 0.8], [0.5, 0.5]], delimiter=",")
    config = {"run": "evaluate", "urns": {"probabilities": "urns.csv"}, "sweep": {"seed": [1]}}
    result = saved("sweep", write("sub/grid.json", config), "--set=length=2", "--prompts", 4)
    shutil.rmtree("sub")
    assert iclbayes.sweep(stored(result)).equals(result)


def test_no_file_that_a_config_names_is_overwritten():
    centres = np.array([[1.5, 0.5], [0.25, -1]])
    os.mkdir("sub")
    np.savetxt("sub/w.csv", centres, delimiter=",")
    prior = {"mu": "w.csv", "w": "w.csv"}
    train(write("sub/run.json", {**RUN, "prior": prior}), "run")
    task = write("sub/t.json", {"prior": prior, "task": {"prior": "own", "label_noise": 2}})
    flags = "--problem", write("sub/p.json", {"prior": prior}), "--prompts", 4
    for arguments in (
        ["compare", "run", *flags, "--task", write("t.json", {"task": {"label_noise": 2}})],
        ["compare", "run", "--task", task],
        ["evaluate", "--set=prior={mu: sub/w.csv, w: sub/w.csv}"],
    ):
        with pytest.raises(InputError, match="also uses that file"):
            command(*arguments, "-o", "sub/w.csv")
    np.testing.assert_array_equal(np.loadtxt("sub/w.csv", delimiter=","), centres)
    found = saved("compare", "run", *flags, "--task", task)
    assert json.loads(found.evaluation_config)["task"]["label_noise"] == 2


def test_a_config_comes_from_a_pipe():
    train(RUN, "a")
    with pipe({**RUN, "start_from": "a"}) as path:
        command("train", path, "--set=seed=1", "-o", "b")
    with pipe({"prompts": 5}) as problem, pipe({"task": {"tau_x": 2}}) as task:
        found = saved("compare", "a", "b", "--problem", problem, "--task", task)
    expected = iclbayes.compare("b", task={"tau_x": 2}, prompts=5)
    np.testing.assert_array_equal(found.learning_risk[1], expected.learning_risk)
    with pipe(URNS) as path:
        assert saved("evaluate", path).equals(evaluate_references(URNS))


def test_a_presets_name_comes_before_a_folder_that_is_not_a_dataset():
    expected = evaluate_references("urns", length=2, prompts=3)
    for name in ("urns", "published"):
        os.mkdir(name)
    assert evaluate_references("urns", length=2, prompts=3).equals(expected)
    assert iclbayes.load_ginc("published").model.vocabulary == 50
    assert iclbayes.load_problem({"ginc": "published"}).inputs == {"vocabulary": 50}
    iclbayes.ginc_generate(GINC, "urns", progress=False)
    assert iclbayes.load_problem("urns").inputs == {"vocabulary": 12}


def test_a_dry_run_without_the_accelerator_checks_the_grid_and_times_nothing(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    config = {"run": "train", **RUN, "device": {"accelerator": "cuda"}, "sweep": {"seed": [0, 1]}}
    output = command("sweep", write("g.json", config), "--dry-run").output
    assert "points  2" in output
    assert "nothing was timed" in output
