"""Arrays, frames and predictors as users really pass them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import iclbayes
from iclbayes import InputError, InputWarning

X, Y = np.random.default_rng(0).normal(size=(2, 5, 3))
Y = Y[:, 0]


def test_a_frames_columns_are_read_by_name():
    frame = pd.DataFrame(X, columns=["x1", "x2", "x3"])[["x3", "x1", "x2"]]
    assert iclbayes.posterior(None, frame, Y).identical(iclbayes.posterior(None, X, Y))
    np.testing.assert_array_equal(iclbayes.ridge()(frame, Y), iclbayes.ridge()(X, Y))
    np.testing.assert_array_equal(iclbayes.Prior(frame, frame).w, X)


def test_masked_entries_are_refused():
    masked = np.ma.masked_array(Y, [0, 1, 0, 0, 0])
    with pytest.raises(InputError, match=r"y: entry \[1\].*unmasked"):
        iclbayes.posterior(None, X, masked)
    with pytest.raises(InputError, match="weights"):
        iclbayes.Prior(X, X, masked**2)


def test_an_array_without_axes_is_a_number():
    assert iclbayes.Prior(X, X, sigma_w=np.array(0.5)).sigma_w == 0.5


@pytest.mark.parametrize(
    "cheat",
    [
        lambda x, y: y,
        lambda x, y: np.roll(y, -1, axis=1),
        lambda x, y: 0 * y + y.mean(axis=1, keepdims=True),
        lambda x, y: y * (np.arange(8) == 5),
    ],
)
def test_a_predictor_that_reads_later_labels_gets_a_warning(cheat):
    with pytest.warns(InputWarning, match="'model' is not causal"):
        iclbayes.evaluate(cheat, k="0..7", prompts=100)


@pytest.mark.filterwarnings("error")
def test_causal_predictors_get_no_warning_even_if_random():
    rng = np.random.default_rng(0)
    wrapped = {name: lambda x, y, f=f: f(x, y) for name, f in iclbayes.baselines().items()}
    wrapped["random"] = lambda x, y: rng.normal(size=y.shape)
    assert iclbayes.evaluate(wrapped, k="0..7", prompts=100).sizes["predictor"] == 7


def test_xarrays_are_read_by_their_names():
    x, y = np.stack([X[:2], X[2:4]]), Y[:4].reshape(2, 2)
    named = xr.DataArray(x, {"dim": ["x1", "x2", "x3"]}, ("prompt", "k", "dim")).roll(
        dim=1, roll_coords=True
    )
    labels = xr.DataArray(y, dims=("prompt", "k")).T
    np.testing.assert_array_equal(iclbayes.ridge()(named, labels), iclbayes.ridge()(x, y))
