"""Slow, obvious twins of the regression kernels, written as the draft writes them."""

import mpmath
import numpy as np
from scipy.special import softmax


def posterior(prior, x, y):
    """Lemma 1 for prompts x (n, k + 1, d) and y (n, k), from each component's marginal law."""
    examples, query, k = x[:, :-1], x[:, -1], y.shape[1]
    label_covariance = prior.sigma_w**2 * examples @ examples.mT + prior.sigma_y**2 * np.eye(k)
    residual = y[:, :, None] - examples @ prior.w.T
    solved = np.linalg.solve(label_covariance, residual)
    log_c_w = -(residual * solved).sum(axis=1) / 2
    shifted_w = prior.w + prior.sigma_w**2 * solved.mT @ examples

    spread = prior.sigma_x**2 + (k + 1) * prior.sigma_mu**2
    towards_mean = x.mean(axis=1)[:, None] - prior.mu
    log_c_mu = -(k + 1) * (towards_mean**2).sum(axis=2) / (2 * spread)
    shifted_mu = prior.mu + towards_mean * (k + 1) * prior.sigma_mu**2 / spread

    weights = softmax(np.log(prior.weights) + log_c_mu + log_c_w, axis=1)
    mean_w = (weights[:, :, None] * shifted_w).sum(axis=1)
    return {
        "posterior_weight": weights,
        "log_c_mu": log_c_mu,
        "log_c_w": log_c_w,
        "shifted_mu": shifted_mu,
        "shifted_w": shifted_w,
        "mean_w": mean_w,
        "prediction": (mean_w * query).sum(axis=1),
    }


def quantities(prior, task, x, y):
    """Each prompt's value of every variable of a risk result with diagnostics."""
    post, query, a = posterior(prior, x, y), x[:, -1], task.target
    return {
        "learning_risk": (post["prediction"] - query @ task.w) ** 2,
        "retrieval_risk": (post["prediction"] - query @ prior.w[a]) ** 2,
        "learning_w_error": ((post["mean_w"] - task.w) ** 2).sum(axis=1),
        "retrieval_w_error": ((post["mean_w"] - prior.w[a]) ** 2).sum(axis=1),
        "posterior_weight": post["posterior_weight"],
        "psi_mu": post["log_c_mu"][:, [a]] - post["log_c_mu"],
        "psi_w": post["log_c_w"][:, [a]] - post["log_c_w"],
        "mu_distance": np.linalg.norm(post["shifted_mu"] - task.mu, axis=2),
        "w_distance": np.linalg.norm(post["shifted_w"] - task.w, axis=2),
    }


def prompts_from(task, normals):
    """Assumption 4's prompts from normals (n, k + 1, d), or d + 1 with noisy labels."""
    x = task.mu + task.tau_x * normals[..., : len(task.mu)]
    return x, (x @ task.w + task.label_noise * normals[..., -1])[:, :-1]


@mpmath.workdps(120)
def exact_losses(prior, task, rows, noises, input_sum, inputs, query):
    """Both losses in 120 digits, for one prompt whose Gram matrix is that of `rows`."""
    as_exact = np.vectorize(mpmath.mpf, otypes=[object])
    rows, noises, query, w, task_w = map(as_exact, (rows, noises, query, prior.w, task.w))
    variance_w, variance_y = mpmath.mpf(prior.sigma_w) ** 2, mpmath.mpf(prior.sigma_y) ** 2
    gram, moment = rows.T @ rows, rows.T @ (rows @ task_w + noises)
    system = mpmath.matrix(variance_w * gram) + variance_y * mpmath.eye(prior.dim)
    inverse = np.array((system**-1).tolist())
    shifted = (variance_y * w + variance_w * moment) @ inverse
    logits = (w @ inverse * (moment - w @ gram / 2)).sum(axis=1) + as_exact(np.log(prior.weights))
    spread = mpmath.mpf(prior.sigma_x) ** 2 + inputs * mpmath.mpf(prior.sigma_mu) ** 2
    mean = as_exact(input_sum) / inputs
    logits -= ((as_exact(prior.mu) - mean) ** 2).sum(axis=1) * inputs / (2 * spread)
    weights = np.array([mpmath.exp(logit - max(logits)) for logit in logits])
    prediction = weights @ shifted @ query / weights.sum()
    return [float((prediction - wanted @ query) ** 2) for wanted in (task_w, w[task.target])]
