"""Chains and urns from tables and frames, and rows that were rounded."""

import logging

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hmm_ginc.model import GincModel
from iclbayes import InputError, load_problem

STEPS = np.array([0, 0, 1, 1, 1, 0, 1, 1])
CHAIN = [[1 / 3, 2 / 3], [1 / 4, 3 / 4]]  # The steps' counts are 1, 2, 1 and 3.


def crosstab(states, **options):
    return pd.crosstab(states[:-1], states[1:], **{"normalize": "index", **options})


def from_text(folder, text, section="markov", key="transitions"):
    (folder / "t.csv").write_text(text)
    return load_problem({section: {key: folder / "t.csv"}})


@pytest.mark.parametrize(
    "text",
    [
        crosstab(STEPS).to_csv(),
        crosstab(STEPS + 1).rename_axis("before").to_csv(),
        crosstab(3.0 * STEPS + 2).rename_axis("before").to_csv(),
        crosstab(np.array(["from", "to"])[STEPS]).to_csv(),
        crosstab(np.array(["dry", "wet"])[STEPS]).rename_axis("today").to_csv(),
        pd.DataFrame(CHAIN).to_csv(),
        '"","1","2"\n"1",0.33333,0.66667\n"2",0.25,0.75\n',
        '"1" "2"\n"1" 0.33333 0.66667\n"2" 0.25 0.75\n',
        "dry,1/3,2/3\nwet,1/4,3/4\n",
    ],
)
def test_a_chain_is_read_as_pandas_and_r_save_it(tmp_path, caplog, text):
    with caplog.at_level(logging.INFO, "iclbayes"):
        assert_allclose(from_text(tmp_path, text).transitions, [CHAIN], atol=1e-5)
    assert caplog.messages == [f"markov: read 1 chain of 2 states from {tmp_path / 't.csv'}"]


def test_the_sums_settle_the_reading(tmp_path):
    assert from_text(tmp_path, "0,1\n1,0\n").transitions.tolist() == [[[0, 1], [1, 0]]]
    urns = from_text(tmp_path, "0,0.5,0.5\n1,0,0\n", "urns", "probabilities")
    assert urns.probabilities.tolist() == [[0, 0.5, 0.5], [1, 0, 0]]


@pytest.mark.parametrize(
    ("text", "section", "message"),
    [
        (crosstab(STEPS, normalize=False).to_csv(), "markov", 'counts.*normalize="index"'),
        (crosstab(STEPS, margins=True).to_csv(), "markov", "named 'All', may be a total"),
        (",a,b\nb,0.5,0.5\nc,0.5,0.5\n", "markov", "'a' needs both a row and a column"),
        (pd.DataFrame(CHAIN).to_csv(index=False), "markov", "first row may be column numbers"),
        (pd.DataFrame(CHAIN).to_csv(index=False), "urns", "first row may be column numbers"),
        (pd.DataFrame(CHAIN).to_csv(header=False), "urns", "first column may be row numbers"),
        ("0,0.25,0.75\n", "urns", "first column may be row numbers"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, section, message):
    key = "transitions" if section == "markov" else "probabilities"
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text, section, key)


def test_a_frames_names_are_heeded():
    frame = crosstab(STEPS)
    assert_allclose(load_problem({"markov": {"transitions": [frame]}}).transitions, [CHAIN])
    one_urn = frame[:1].reset_index()
    assert_allclose(load_problem({"urns": {"probabilities": one_urn}}).probabilities, CHAIN[:1])
    with pytest.raises(InputError, match="in different orders"):
        load_problem({"markov": {"transitions": [frame[::-1]]}})


@pytest.mark.parametrize(("size", "decimals"), [(6, 5), (70, 5), (70, 6)])
def test_rounded_rows_are_normalised_and_wrong_ones_refused(size, decimals):
    rows = np.full((1, size, size), round(1 / size, decimals))
    readers = (
        lambda rows: load_problem({"markov": {"transitions": rows}}).transitions,
        lambda rows: GincModel(np.arange(size)[None], [[1]], rows).property_transition,
    )
    for read in readers:
        assert_allclose(read(rows), 1 / size, rtol=1e-12)
        with pytest.raises(InputError, match=r"sums to 0\.99"):
            read(0.999 * rows)
