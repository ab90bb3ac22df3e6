"""Transformers and LSTMs trained with Lightning, and measured against Bayes."""

from lightning_models.devices.openmp import prepare_openmp

prepare_openmp()
