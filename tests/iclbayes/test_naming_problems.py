"""A problem's preset, and its references, can be named wherever they apply."""

import pytest

import iclbayes
from engine.core.config.stack import ChangedConfig
from iclbayes import InputError
from iclbayes.problems import PROBLEMS
from lightning_models.training.loading import load_train_config
from tests.tiny_results import GINC

SECTIONS = [("gp", "gp-pfn"), ("gp", "gp-matern"), ("ngram", "coin"), ("hmm", "mess3")]


@pytest.mark.parametrize(("section", "preset"), SECTIONS)
def test_a_presets_name_stands_for_its_section(section, preset):
    expected = iclbayes.load_problem(preset).settings()
    assert iclbayes.load_problem({section: preset}).settings() == expected
    assert load_train_config(PROBLEMS, {section: preset}).problem.settings() == expected


def test_a_later_change_keeps_the_rest_of_a_named_section():
    changed = iclbayes.load_problem(ChangedConfig({"gp": "gp-pfn"}, {"gp.noise": 0.3}))
    expected = iclbayes.load_problem("gp-pfn").settings()["gp"] | {"noise": 0.3}
    assert changed.settings() == {"gp": expected}
    with pytest.raises(InputError, match="ngram: unknown preset 'gp'"):
        iclbayes.load_problem({"ngram": "gp"})


@pytest.mark.parametrize("preset", ["sparse", "gp-tnp", "coin", "published", "markov", "mess3"])
def test_training_on_a_problems_preset_gets_a_remedy_that_works(preset):
    with pytest.raises(InputError, match="names a problem") as refusal:
        load_train_config(PROBLEMS, preset=preset)
    verb, *words = str(refusal.value).rpartition(", ")[2].split()
    config = {words[0].rstrip(":"): words[1]} if verb == "set" else {"preset": words[0]}
    problem, expected = load_train_config(PROBLEMS, config).problem, iclbayes.load_problem(preset)
    assert (type(problem), problem.inputs) == (type(expected), expected.inputs)


def test_ginc_scores_its_bigram_when_it_is_named():
    result = iclbayes.evaluate_references(GINC, predictors="bigram,prompt_aware")
    by_hand = iclbayes.evaluate(iclbayes.load_problem(GINC).predictors()["bigram"], GINC)
    for name in ("mean_gap", "accuracy"):
        found, expected = result[name].sel(predictor="bigram"), by_hand[name].sel(predictor="model")
        assert (found.values == expected.values).all()
    with pytest.raises(InputError, match="unknown predictor 'trigram'"):
        iclbayes.evaluate_references(GINC, predictors="trigram")
