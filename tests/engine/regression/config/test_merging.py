"""Later settings are laid over what the user gave, and never over what was worked out from it."""

from dataclasses import replace

import numpy as np
import pytest

import iclbayes
from iclbayes import InputError, InputWarning, Task, load_config

CENTRE_2 = load_config().prior.w[2]


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ({}, {"task": {"mu": CENTRE_2, "w": CENTRE_2}}),
        ({}, {"task": {"prior": "own"}}),
        ({"prior": {"sigma_y": 3, "sigma_x": 2}}, {"task": {"prior": {"delta": 1}}}),
        ({"task": {"prior": "own"}}, {"task": {"mu": CENTRE_2, "w": CENTRE_2}}),
        ({"task": {"prior": "own"}}, {"delta": 1}),
        ({"prior": {"delta": 1}}, {"prior": {"sigma_y": 2}}),
        ({"task": {"tau_x": 1}}, {"task": {"prior": {"sigma_x": 2}}}),
        ({}, {"preset": "early-ascent"}),
        ({"prior": {"preset": "basis"}}, {"prior": {"dim": 5}}),
    ],
)
def test_changing_a_resolved_config_is_the_same_as_changing_its_source(first, change):
    direct, again = load_config(first, **change), load_config(load_config(first), **change)
    np.testing.assert_equal(again.settings(), direct.settings())


def test_derived_values_follow_a_change():
    moved = load_config(load_config(), task={"mu": CENTRE_2, "w": CENTRE_2})
    assert moved.target == 2
    assert load_config(load_config(), task={"prior": "own"}).task.label_noise == 1
    assert (
        load_config({"task": Task(CENTRE_2, CENTRE_2)}, task={"prior": "own"}).task.label_noise == 1
    )
    kept = load_config(load_config({"task": {"target": 1}}), task={"mu": CENTRE_2, "w": CENTRE_2})
    assert kept.target == 1


def test_a_new_preset_leaves_the_tasks_the_sizes_that_they_inherit():
    config = {
        "prior": {"preset": "gaussian-tasks", "dim": 3, "components": 2},
        "task": {"prior": {"preset": "gaussian-tasks", "seed": 1}},
    }
    assert load_config(config, preset="zero-shot").task.prior.components == 2
    with pytest.raises(InputError, match=r"prior\.components: contradicts the octahedron"):
        load_config(config, preset="octahedron")


def test_baselines_without_a_prior_take_that_of_the_evaluation():
    config = {"prior": {"preset": "octahedron", "sigma_y": 2}, "k": "0..3", "prompts": 50}
    explicit = iclbayes.evaluate(iclbayes.baselines(config), config)
    assert iclbayes.evaluate(iclbayes.baselines(), config).identical(explicit)
    assert iclbayes.evaluate(iclbayes.bayes_predictor(), config).bayes_gap.max() == 0


@pytest.mark.parametrize(
    "text",
    [
        "prior.delta: 0.5\nprior.preset: basis",
        "prior: {preset: basis}\nprior.delta: 0.5",
        "task: {prior: &p {delta: 0.5}}\nprior:\n  <<: *p\n  preset: basis",
    ],
)
def test_dotted_keys_and_merge_keys_are_read(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    prior = load_config(tmp_path / "c.yaml").prior
    assert (prior.delta_w, prior.components) == (pytest.approx(0.5), 3)


def test_a_key_given_twice_is_refused():
    with pytest.raises(InputError, match="give it once"):
        load_config({"prior": {"delta": 1}, "prior.delta": 2})


def test_a_far_off_key_gets_the_valid_ones():
    with pytest.raises(InputError, match=r"expected one of .*prior\.sigma_y"):
        load_config({"prior": {"kurtosis": 3}})


def test_a_presets_name_is_a_config():
    assert load_config("octahedron").prior.components == 6


def test_settings_that_evaluate_cannot_use_get_a_warning():
    with pytest.warns(InputWarning, match="leaves out the bounds"):
        iclbayes.evaluate(iclbayes.averaging(), {"bounds": True}, k=1, prompts=2)


def test_dataclasses_replace_works_derived_values_out_again():
    config = load_config(k=5)
    moved = replace(config.task, mu=CENTRE_2, w=CENTRE_2)
    assert load_config(replace(config, task=moved)).target == 2
    assert (
        load_config(
            replace(config, task=replace(config.task, w=CENTRE_2, mu=CENTRE_2, target=0))
        ).target
        == 0
    )
    backwards = replace(config.prior, mu=config.prior.mu[::-1], w=config.prior.w[::-1])
    assert load_config(replace(config, prior=backwards, k=[5, 1])).target == 3
    drawn = Task(prior=config.prior)
    assert replace(drawn, prior=replace(config.prior, sigma_y=3)).label_noise == 3
    assert replace(drawn, prior=replace(config.prior, sigma_y=3), label_noise=1.0).label_noise == 1
