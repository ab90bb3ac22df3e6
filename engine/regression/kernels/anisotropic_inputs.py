"""Priors and tasks with covariances, in the form that their kernels take."""

import numpy as np

from engine.regression.covariances import isotropic_root
from engine.regression.kernels.anisotropic_belief import Mixture
from engine.regression.kernels.anisotropic_prompts import AnisotropicPromptSource
from engine.regression.kernels.sparse_rows import sparse_rows
from engine.regression.model import Prior, Task


def as_mixture(prior: Prior) -> Mixture:
    eigenvalues, eigenvectors = prior.x_spectrum
    return Mixture(
        log_weights=np.log2(prior.weights),
        first_mu=prior.mu[0].copy(),
        first_w=prior.w[0].copy(),
        w_offsets=sparse_rows(prior.w - prior.w[0]),
        roots=sparse_rows(prior.w_roots.mT),
        covariances=len(prior.w_roots),
        rank=prior.w_roots.shape[2],
        precision_y=prior.sigma_y**-2,
        eigenvectors=sparse_rows(eigenvectors.T),
        eigenvalues=eigenvalues,
        mu_offsets=sparse_rows(np.einsum("md,dj->mj", prior.mu - prior.mu[0], eigenvectors)),
        variance_mu=prior.sigma_mu**2,
    )


def as_source(task: Task, prior: Prior) -> AnisotropicPromptSource:
    tasks = task.distribution
    query_root = isotropic_root(task.query_tau_x, prior.dim) if task.query_tau_x else task.x_root
    return AnisotropicPromptSource(
        mu=tasks.mu.copy(),
        w=tasks.w - prior.w[0],
        target_w=task.retrieval_targets(prior) - prior.w[0],
        zero_w=-prior.w[0],
        cumulative_weights=np.cumsum(tasks.weights),
        sigma_mu=tasks.sigma_mu,
        w_roots=sparse_rows(tasks.w_roots.mT),
        w_rank=tasks.w_roots.shape[2],
        x_root=sparse_rows(task.x_root.T),
        label_noise=task.label_noise,
        label_bias=task.label_bias,
        labels_are_random=task.labels == "random",
        labels_ignore_x=task.labels != "clean",
        shifts_query=task.shifts_query,
        query_shift=np.zeros(prior.dim) + task.query_shift,
        query_root=sparse_rows(query_root.T),
    )
