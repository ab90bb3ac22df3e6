"""Your own network in the Lightning modules, then against Bayes. Usage: own_network.py [STEPS]"""

import sys

import pytorch_lightning as pl
from torch import Tensor, nn

import iclbayes


class Gru(nn.Module):
    """Maps tokens (batch, length, d) to one number per position, using no later tokens."""

    def __init__(self, dim: int, width: int = 48) -> None:
        super().__init__()
        self.gru = nn.GRU(dim, width, batch_first=True)
        self.read_out = nn.Linear(width, 1)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.read_out(self.gru(tokens)[0])


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
pl.seed_everything(0)
prior = iclbayes.load_prior(preset="tetrahedron")
network = Gru(prior.dim)
module = iclbayes.RegressionModule(network, learning_rate=1e-2, schedule="cosine")
trainer = pl.Trainer(max_steps=steps, val_check_interval=steps // 4, devices=1)
trainer.fit(module, iclbayes.ProblemData(iclbayes.load_problem(prior), length=16))

result = iclbayes.evaluate(iclbayes.regression_predictor(network), k="0..15")
print(f"Mean squared gap to Bayes: {result.mean_gap.sel(predictor='model'):.4f}")
iclbayes.plot(result, "own_network.png")
