"""Slow, obvious twins of the regression kernels, written as the draft writes them."""

import mpmath
import numpy as np
from scipy.special import softmax


def covariances(prior):
    """Those of w, by component, and of x."""
    given = (prior.w_covariance, prior.sigma_w), (prior.x_covariance, prior.sigma_x)
    w, x = (as_matrix(*each, prior.dim) for each in given)
    return np.broadcast_to(w, (prior.components, *x.shape)), x


def as_matrix(covariance, spread, dim):
    if covariance is None:
        return spread**2 * np.eye(dim)
    return np.diag(covariance) if np.ndim(covariance) == 1 else covariance


def gaussian_process(prior, x, y):
    """`posterior` under any covariances, in the textbook form."""
    w_covariances, x_covariance = covariances(prior)
    examples, query, k = x[:, None, :-1], x[:, -1], y.shape[1]
    cross = examples @ w_covariances
    kernel = cross @ examples.mT + prior.sigma_y**2 * np.eye(k)
    residual = y[:, None, :, None] - examples @ prior.w[..., None]
    solved = np.linalg.solve(kernel, residual)
    log_c_w = -((residual * solved).sum(axis=(2, 3)) + np.linalg.slogdet(kernel)[1]) / 2
    shifted_w = prior.w + (cross.mT @ solved)[..., 0]
    w_covariance = w_covariances - cross.mT @ np.linalg.solve(kernel, cross)

    precision = np.linalg.inv(prior.sigma_mu**2 * np.eye(prior.dim) + x_covariance / (k + 1))
    towards_mean = x.mean(axis=1)[:, None] - prior.mu
    log_c_mu = -(towards_mean @ precision * towards_mean).sum(axis=2) / 2

    weights = softmax(np.log(prior.weights) + log_c_mu + log_c_w, axis=1)
    guesses = np.einsum("nbi,ni->nb", shifted_w, query)
    prediction = (weights * guesses).sum(axis=1)
    squares = np.einsum("ni,nbij,nj->nb", query, w_covariance, query) + guesses**2
    return {
        "posterior_weight": weights,
        "log_c_mu": log_c_mu,
        "log_c_w": log_c_w,
        "shifted_mu": prior.mu + prior.sigma_mu**2 * towards_mean @ precision,
        "shifted_w": shifted_w,
        "mean_w": (weights[:, :, None] * shifted_w).sum(axis=1),
        "prediction": prediction,
        "predictive_variance": prior.sigma_y**2 + (weights * squares).sum(axis=1) - prediction**2,
        "w_covariance": w_covariance,
        "mu_covariance": prior.sigma_mu**2 * np.eye(prior.dim) - prior.sigma_mu**4 * precision,
    }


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


def quantities(prior, task, x, y, posterior=posterior):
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


def controls(prior, task, x, y):
    """Both control variates, from the weights before the query is seen."""
    k, post = y.shape[1], posterior(prior, x, y)
    spread = prior.sigma_x**2 + k * prior.sigma_mu**2
    log_c_mu = (x[:, :-1].sum(axis=1) @ prior.mu.T - k * (prior.mu**2).sum(axis=1) / 2) / spread
    weights = softmax(np.log(prior.weights) + log_c_mu + post["log_c_w"], axis=1)
    mean_w = (weights[:, :, None] * post["shifted_w"]).sum(axis=1)
    u = mean_w - np.array([task.w, prior.w[task.target]])[:, None]
    moment = np.outer(task.mu, task.mu) + task.tau_x**2 * np.eye(prior.dim)
    return (u * x[:, -1]).sum(axis=2) ** 2 - (u @ moment * u).sum(axis=2)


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


def prefixes(predict_last, x, y):
    """Predictions at every k from a function of one prompt's examples, labels and query."""
    return np.array(
        [
            [predict_last(xs[:k], ys[:k], xs[k]) for k in range(len(xs))]
            for xs, ys in zip(x, y, strict=True)
        ]
    )


def bayes(prior):
    return lambda x, y, query: posterior(prior, np.vstack([x, query])[None], y[None])["prediction"][
        0
    ]


def ridge(penalty):
    return lambda x, y, query: (
        query @ np.linalg.solve(x.T @ x + penalty * np.eye(len(query)), x.T @ y)
    )


def least_squares(x, y, query):
    return query @ np.linalg.lstsq(x, y)[0]


def nearest_neighbours(x, y, query):
    return y[np.argsort(np.linalg.norm(x - query, axis=1))[:3]].mean() if len(y) else 0


def averaging(x, y, query):
    return query @ (y @ x) / max(len(y), 1)


def gradient_descent(rate, steps):
    def predict_last(x, y, query):
        w = np.zeros(len(query))
        for _ in range(steps):
            w += rate * x.T @ (y - x @ w) / max(len(y), 1)
        return query @ w

    return predict_last


def bounds(prior, task, k, u, exponents):
    """B1 and B2 at one k and one margin u, with full matrices: learning, then retrieval."""
    a, tau, d, mu = task.target, task.tau_x, prior.dim, task.mu
    v, n = prior.w - task.w, k + 1
    trace, top = mu @ mu + d * tau**2, mu @ mu + tau**2
    low = tau**2 * max(0, max(k - 1, 0) ** 0.5 - d**0.5 - u) ** 2
    high = (k**0.5 * ((mu @ mu) ** 0.5 + tau) + tau * (d**0.5 + u)) ** 2
    p, fl, fh = (
        2 * np.exp(-(u**2) / 2),
        1 / (1 + prior.delta_w * low),
        1 / (1 + prior.delta_w * high),
    )
    e = prior.sigma_x**2 + n * prior.sigma_mu**2

    def chernoff(b, s):
        margin = ((prior.mu[b] - mu) ** 2).sum() - ((prior.mu[a] - mu) ** 2).sum()
        c = s * (prior.mu[b] - prior.mu[a]) / e
        h = s * (fh * np.outer(v[b], v[b]) - fl * np.outer(v[a], v[a])) / prior.sigma_y**2
        system, g = np.eye(d) + tau**2 * h, c - h @ mu
        if np.linalg.eigvalsh(system)[0] <= 0:
            return np.inf
        j = (
            tau**2 * g @ np.linalg.solve(system, g) - mu @ h @ mu - np.linalg.slogdet(system)[1]
        ) / 2
        exponent = min(k * j - s * n * margin / (2 * e) + tau**2 * c @ c / 2, 200)
        query = ((mu + tau**2 * c) ** 2).sum() + d * tau**2
        return (prior.weights[b] / prior.weights[a]) ** s * np.exp(exponent) * query

    gaps = ((prior.w - prior.w[a]) ** 2).sum(axis=1)
    wrong = sum(gap * min(chernoff(b, s) for s in exponents) for b, gap in enumerate(gaps))
    worst = trace * gaps.max()
    spread = (fl**2 * min(worst, wrong) + p * worst) ** 0.5
    learning, retrieval = (
        ((top * v[a] @ v[a] * min(1, share**2 + p)) ** 0.5 + spread) ** 2 for share in (fl, 1 - fh)
    )
    return min(learning, trace * (v**2).sum(axis=1).max() * min(1, fl**2 + p / 2)), retrieval
