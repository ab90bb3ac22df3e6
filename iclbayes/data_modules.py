"""The earlier forms of `ProblemData`, each for one of our problems."""

from collections.abc import Mapping

from engine.core.config.schema import checked
from engine.core.config.value_types import Count
from engine.problems.protocol import Problem
from engine.regression.config.resolve import PriorLike, load_prior
from engine.regression.problem import load_regression
from engine.regression.prompts.own_prompts import DrawPrompts, OwnPrompts, short_signature
from hmm_ginc.config import GincLike
from hmm_ginc.problem import load_ginc_problem
from lightning_models.training.data import ProblemData


class RegressionData(ProblemData):
    """A LightningDataModule that draws fresh regression sequences at every step.

    Batches hold `x` (rows, length, d) and `y` (rows, length). See `ProblemData` for the methods.

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path or mapping, optional
        Anything that `load_prior` accepts. The default is the tetrahedron.
    length : int, default 32
        The number of (x, y) pairs per sequence, at least 2.
    batch_size : int, default 64
        The number of sequences per optimiser step, over all devices and accumulated batches.
    validation_size : int, default 2048
        The number of fixed validation sequences.
    seed : int, default 0
        The seed of the training and validation data.
    data : callable, optional
        Draws the sequences in place of the prior, as in `evaluate`. Bayes still assumes the prior.
    curriculum : bool or mapping, optional
        True for Garg et al.'s curriculum, or the keys of a training config's `curriculum`.
    """

    def __init__(
        self,
        prior: PriorLike = None,
        length: int = 32,
        batch_size: int = 64,
        validation_size: int = 2048,
        seed: int = 0,
        *,
        data: DrawPrompts | None = None,
        curriculum: bool | Mapping[str, int] | None = None,
    ) -> None:
        self.prior = load_prior(prior)
        problem: Problem = load_regression(self.prior)
        if data is not None:
            short_signature(data, self.prior.dim, checked("length", Count, length))  # Checks it.
            problem = OwnPrompts(problem, data)
        super().__init__(problem, length, batch_size, validation_size, seed, curriculum=curriculum)


class GincData(ProblemData):
    """A LightningDataModule of GINC documents.

    Batches hold `tokens` (rows, length). See `ProblemData` for the methods.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path or mapping, optional
        Anything that `load_ginc` accepts. The default is the published dataset.
    length : int, default 256
        The number of tokens per training sequence, at least 2.
    batch_size : int, default 16
        The number of sequences per optimiser step, over all devices and accumulated batches.
    validation_size : int, default 100
        The number of the dataset's validation documents to use.
    seed : int, default 0
        The seed of the fresh documents, or of the shuffling.
    fixed : bool, default False
        If false, draw fresh documents at every step. If true, cut the dataset's own documents into
        windows of `length`, and reshuffle them every epoch. They are read from `train.json` if the
        dataset is a folder.
    context : int, optional
        The most tokens that the network takes; validation documents are cut to fit. The default is
        the `context` of the module's network.
    """

    def __init__(
        self,
        dataset: GincLike = None,
        length: int = 256,
        batch_size: int = 16,
        validation_size: int = 100,
        seed: int = 0,
        *,
        fixed: bool = False,
        context: int | None = None,
    ) -> None:
        self.dataset = load_ginc_problem(dataset)
        sizes = length, batch_size, validation_size
        super().__init__(self.dataset, *sizes, seed, fixed=fixed, context=context)
