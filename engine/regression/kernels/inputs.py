"""Priors and tasks in the form that kernels take."""

import numpy as np

from engine.regression.kernels.belief import AnchoredPrior
from engine.regression.kernels.prompts import PromptSource
from engine.regression.model import Prior, Task


def anchored_prior(prior: Prior, anchor: int) -> AnchoredPrior:
    order = np.roll(np.arange(prior.components), -1 - anchor)
    mu_offsets, w_offsets = prior.mu[order] - prior.mu[anchor], prior.w[order] - prior.w[anchor]
    log_weights = np.log2(prior.weights[order] / prior.weights[anchor])
    return AnchoredPrior(
        mu_offsets,
        w_offsets,
        np.square(mu_offsets).sum(axis=1) / 2,
        log_weights,
        prior.mu[anchor].copy(),
        prior.w[anchor].copy(),
        order,
        prior.sigma_x**2,
        prior.sigma_y**2,
        prior.sigma_mu**2,
        prior.delta_w,
        bool(mu_offsets.any()),
    )


def as_source(task: Task, prior: Prior) -> PromptSource:
    tasks, random = task.distribution, task.labels == "random"
    return PromptSource(
        tasks.mu.copy(),
        tasks.w.copy(),
        task.retrieval_targets(prior).copy(),
        np.cumsum(tasks.weights),
        tasks.sigma_mu,
        tasks.sigma_w,
        task.tau_x,
        task.label_noise,
        task.label_bias,
        labels_are_random=random,
        labels_ignore_x=task.labels != "clean",
        labels_are_noisy=random or task.label_noise > 0,
        labels_are_wrong=task.labels != "clean" or task.label_noise > 0 or task.label_bias != 0,
        shifts_query=task.shifts_query,
        query_shift=np.zeros(prior.dim) + task.query_shift,
        query_tau_x=task.query_spread,
    )
