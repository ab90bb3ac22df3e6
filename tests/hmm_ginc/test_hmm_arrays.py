"""Labelled arrays give the numbers that their labels mean, or are refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from iclbayes import InputError, hmm_infer, load_problem

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

STEPS = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.3, 0.7]]])
COINS = {"start": [0.5, 0.5], "transitions": STEPS[0], "emissions": [[0.8, 0.2], [0, 1]]}
STATES = ["hot", "cold"]


def model(**changes):
    return load_problem({"hmm": COINS | changes}).model


@pytest.mark.parametrize("first", ["member", "anything"])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
@pytest.mark.parametrize("in_a_file", [False, True])
def test_dimensions_are_read_by_name(first, order, in_a_file):
    def given(*last):
        array = xr.DataArray(STEPS.transpose(order), dims=np.take([first, *last], order).tolist())
        array.rename("x").to_netcdf(f"{last[0]}.nc")
        return f"{last[0]}.nc" if in_a_file else array

    found = model(transitions=given("from", "to"), emissions=given("state", "symbol"))
    chains = load_problem({"markov": {"transitions": given("from", "to")}})
    np.testing.assert_allclose(
        [found.transitions, found.emissions, chains.transitions], [STEPS] * 3
    )


def test_tables_with_names_in_one_order_are_read():
    pd.concat(pd.DataFrame(each, STATES, STATES) for each in STEPS).to_csv("steps.csv")
    pd.DataFrame(STEPS[1], STATES).to_csv("emits.csv")
    pd.Series([0.2, 0.8], STATES, name="start").to_csv("start.csv")
    found = model(start="start.csv", transitions="steps.csv", emissions="emits.csv")
    np.testing.assert_allclose([found.transitions, found.emissions], [STEPS, STEPS[[1, 1]]])
    np.testing.assert_allclose(found.start, [[0.2, 0.8]] * 2)


@pytest.mark.parametrize("in_a_file", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {"transitions": pd.DataFrame(STEPS[0], STATES, STATES[::-1])},
        {"emissions": pd.DataFrame(STEPS[0], STATES[::-1])},
        {"start": pd.Series([0.2, 0.8], STATES[::-1], name="start")},
        {"emissions": pd.DataFrame(STEPS[0], columns=[1, 0])},
        {"emissions": pd.DataFrame(STEPS[0], columns=[0, 3])},
    ],
)
def test_labels_that_contradict_the_positions_are_refused(changes, in_a_file):
    given = {"transitions": pd.DataFrame(STEPS[0], STATES, STATES)} | changes
    for key, table in given.items() if in_a_file else ():
        table.to_csv(f"{key}.csv")
        given[key] = f"{key}.csv"
    with pytest.raises(InputError, match=r"order|finite number"):
        model(**given)


def test_a_header_of_numbers_does_not_become_a_member():
    pd.DataFrame([[0.2, 0.8]]).to_csv("start.csv", index=False)
    with pytest.raises(InputError, match="may be column numbers"):
        model(start="start.csv")


def test_a_filter_continues_from_a_reordered_result_and_not_from_a_part():
    config = {"hmm": COINS | {"emissions": STEPS}}
    first, whole = hmm_infer(config, [0, 0]), hmm_infer(config, [0, 0, 1])
    later = hmm_infer(config, [1], after=first.isel(member=[1, 0], state=[1, 0]).transpose())
    np.testing.assert_allclose(later.state_posterior[-1], whole.state_posterior[-1])
    with pytest.raises(InputError, match="every member and state"):
        hmm_infer(config, [1], after=first.isel(member=[0]))
