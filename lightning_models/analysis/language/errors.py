"""From the labels' scores to error rates, and the k at which retrieval is best."""

import numpy as np
import xarray as xr

from engine.core.moments import Moments, simultaneous_z

LONG_NAMES = {
    "k": "in-context examples",
    "prompt": "prompt",
    "label": "label",
    "retrieval_error": "share of predictions that are not the true label",
    "learning_error": "share of predictions that are not the label that the examples teach",
    "clean_error": "retrieval_error when the examples show the true labels",
    "best_k": "k of the least retrieval error",
    "best_k_low": "least k that may have the least retrieval error",
    "best_k_high": "greatest k that may have the least retrieval error",
    "retrieval_rise": "retrieval_error at the largest k, minus that at best_k",
    "prompts": "prompts",
    "query": "the input to be labelled",
    "true_label": "the query's true label",
    "taught_label": "the query's label by the examples' rule",
    "log_probability": "log probability of the label after the prompt",
    "clean_log_probability": "log_probability when the examples show the true labels",
}


def with_errors(scores: xr.Dataset) -> xr.Dataset:
    def mistakes(name: str, wanted: str) -> np.ndarray:
        """Return the 0-1 loss by (prompt, k). Labels that tie share the credit."""
        is_top = scores[name] == scores[name].max("label")
        is_right = is_top & (scores["label"] == scores[wanted])
        return np.asarray(1 - is_right.sum("label") / is_top.sum("label"))

    samples = {
        "retrieval_error": mistakes("log_probability", "true_label"),
        "learning_error": mistakes("log_probability", "taught_label"),
    }
    if "clean_log_probability" in scores:
        samples["clean_error"] = mistakes("clean_log_probability", "true_label")
    result = xr.Dataset(coords={"k": scores["k"]})
    for name, sample in samples.items():
        moments = Moments.of(sample)
        result[name], result[f"{name}_stderr"] = ("k", moments.mean), ("k", moments.stderr)

    # Every k has the same queries, so differences are judged prompt by prompt.
    retrieval, k = samples["retrieval_error"], scores["k"].values
    best = retrieval.mean(axis=0).argmin()
    differences = retrieval - retrieval[:, [best]]
    excess = Moments.of(differences)
    # As in McNemar's test, we take the standard error under the null hypothesis of no difference,
    # which stays valid with few prompts.
    null_stderr = np.sqrt(np.square(differences).sum(axis=0)) / len(differences)
    (candidates,) = np.nonzero(excess.mean <= simultaneous_z(len(k) - 1) * null_stderr)
    first, last = candidates[[0, -1]]
    return result.assign(
        best_k=k[best],
        best_k_low=k[first - 1] + 1 if first else k[0],
        best_k_high=k[last + 1] - 1 if last + 1 < len(k) else k[-1],
        retrieval_rise=excess.mean[-1],
        retrieval_rise_stderr=excess.stderr[-1],
        prompts=len(retrieval),
    ).merge(scores)
