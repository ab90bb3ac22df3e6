"""The same rank-one updates in JAX, batched over prompts. An optional peer: pip install jax."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from iclbayes import Prior, Task

jax.config.update("jax_enable_x64", True)


def compiled(prior: Prior, task: Task, prompts: int, length: int) -> Callable[[], np.ndarray]:
    """A function that gives both risks at k = 0..length - 1."""
    half_norms = (prior.mu**2).sum(axis=1) / 2

    def step(state: Any, inputs: Any) -> Any:
        (covariance, shift, x_sum, evidence), (key, seen) = state, inputs
        x = task.mu + task.tau_x * jax.random.normal(key, (prompts, prior.dim))
        y, x_sum = x @ task.w, x_sum + x
        gain, carried = (covariance * x[:, None]).sum(axis=2), (shift * x).sum(axis=1)
        guesses = gain @ prior.w.T + carried[:, None]
        spread = prior.sigma_x**2 + seen * prior.sigma_mu**2
        weights = jax.nn.softmax(evidence + (x_sum @ prior.mu.T - seen * half_norms) / spread)
        errors = (weights * guesses).sum(axis=1) - jnp.stack([y, x @ prior.w[task.target]])

        q = 1 / (1 + prior.delta_w * (gain * x).sum(axis=1, keepdims=True))
        evidence -= q * (y[:, None] - guesses) ** 2 / (2 * prior.sigma_y**2)
        move = prior.delta_w * q * gain
        covariance -= move[:, :, None] * gain[:, None, :]
        state = covariance, shift + move * (y - carried)[:, None], x_sum, evidence
        return state, jnp.mean(errors**2, axis=1)

    @jax.jit
    def risks(key: Any) -> Any:
        zeros, identity = jnp.zeros((prompts, prior.dim)), jnp.eye(prior.dim)
        evidence = jnp.tile(np.log(prior.weights), (prompts, 1))
        start = jnp.tile(identity, (prompts, 1, 1)), zeros, zeros, evidence
        steps = jax.random.split(key, length), jnp.arange(1.0, length + 1)
        return jax.lax.scan(step, start, steps)[1].T

    return lambda: np.asarray(risks(jax.random.key(0)))
