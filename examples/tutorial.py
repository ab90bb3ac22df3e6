# %% [markdown]
# # Tutorial
#
# This goes from a first risk curve to a table and a figure of your own network, in about 15
# minutes. It needs the extra `train`, and writes its files to the folder `tutorial-output`.
#
# Run it as `python tutorial.py`, or cell by cell: VS Code opens this file as a notebook, and so
# does Jupyter with Jupytext installed. For a quick look, `python tutorial.py 50` trains for only 50
# steps.

# %%
import sys
from pathlib import Path

from torch import nn

import iclbayes

steps = int(sys.argv[-1]) if sys.argv[-1].isdecimal() else 4000
folder = Path("tutorial-output")
folder.mkdir(exist_ok=True)

# %% [markdown]
# ## 1. A first risk curve
#
# A prompt holds k examples (x, y) of a linear task, y = w·x, and then a query x. In pretraining,
# tasks come from a few clusters. That distribution is the *prior*. By default it has four clusters
# in three dimensions, at the corners of a tetrahedron, and the prompt's task lies near one of them.
#
# The best that a network can learn from pretraining is the Bayes-optimal predictor. We measure its
# mean squared error, or *risk*, against two answers:
#
# - **Task learning** wants the label under the prompt's own task.
# - **Task retrieval** wants the label under the centre of the nearest cluster.
#
# The first call compiles our kernels, which takes some seconds, once.

# %%
risks = iclbayes.risk(k="0..63", prompts=200_000)
columns = ["learning_risk", "learning_risk_stderr", "retrieval_risk", "retrieval_risk_stderr"]
print(risks[columns].sel(k=[0, 4, 10, 32, 63]).to_dataframe())
print("Retrieval is best at k =", iclbayes.summarize(risks).best_k.item())
iclbayes.plot(risks, folder / "first.png")

# %% [markdown]
# The learning risk falls all the way. The retrieval risk dips and then rises: a few examples tell
# Bayes which cluster is meant, and many pull it on to the prompt's own task.
#
# A result is an xarray dataset. Each mean has its standard error beside it, and the plot's bands
# are 95% intervals.
#
# ## 2. Your own prior
#
# Here are three clusters in two dimensions. Each has a centre `mu` for the mean of the inputs, and
# a centre `w` for the task. `delta` says how widely tasks spread about those centres, as a ratio of
# variances. The prompts' own task is near the first centre.

# %%
problem = {
    "prior": {
        "mu": [[1, 0], [-0.5, 0.9], [-0.5, -0.9]],
        "w": [[1, 0], [-0.5, 0.9], [-0.5, -0.9]],
        "weights": [2, 1, 1],
        "delta": "1/10",
    },
    "task": {"mu": [1, 0], "w": [0.8, 0.6]},
}
own = iclbayes.risk(problem, k="0..23", precision=0.005)
print("With this prior it is best at k =", iclbayes.summarize(own).best_k.item())

# %% [markdown]
# In place of a number of prompts we asked for a `precision`, so each k was sampled until its
# standard errors were under 0.5% of its risks.
#
# ## 3. Train a network
#
# A preset gives a small LSTM and its training. Ours sees fresh sequences of 24 pairs from the prior
# above. This takes a few minutes on a laptop. If you stop it, the same call goes on from where it
# was.

# %%
config = {
    "preset": "regression-lstm",
    **problem,
    "data": {"length": 24},
    "training": {"steps": steps, "validate_every": max(1, steps // 5), "target": "noiseless"},
}
run = folder / f"run-{steps}"
print(iclbayes.train(config, run).to_dataframe())

# %% [markdown]
# `val_gap` is the network's validation loss minus that of Bayes.
#
# ## 4. Its gap from Bayes
#
# `compare` gives the network, Bayes and some classical baselines the same test prompts. `gap`
# is the mean squared difference between the network's predictions and Bayes's. The result also fits
# the network as a mixture of the others, which says what algorithm it runs.

# %%
compared = iclbayes.compare(run, prompts=10_000)
model = compared.sel(predictor="model")
print(f"The mean gap from Bayes is {model.mean_gap:.5f} +/- {model.mean_gap_stderr:.5f}")
print(compared.mixture_weight.isel(step=-1).to_series().round(2))
print(f"That mixture leaves {compared.mixture_unexplained[-1].item():.1%} unexplained")
iclbayes.plot(compared, folder / "compared.png")

# %% [markdown]
# ## 5. Your own network, in a grid
#
# Any causal torch module can take the LSTM's place. It is built from the width of its tokens,
# `dim`, and from those of our sizes that it names. It returns one number for each token.


# %%
class Gru(nn.Module):
    def __init__(self, dim, width):
        super().__init__()
        self.gru = nn.GRU(dim, width, batch_first=True)
        self.read_out = nn.Linear(width, 1)

    def forward(self, tokens):
        return self.read_out(self.gru(tokens)[0])


# %% [markdown]
# Does a wider network come closer to Bayes? A *sweep* trains and compares every combination of the
# values under `sweep`, here three widths with three seeds each. `code` says what the name `Gru`
# stands for. Finished runs are kept, so adding a width later trains only that one.

# %%
experiment = {
    "run": "train",
    **problem,
    "network": {"architecture": "Gru", "tokens": "paired"},
    "data": {"length": 24},
    "training": {"steps": steps // 5, "target": "noiseless", "snapshots": 0},
    "compare": {"predictors": ["ridge", "discrete_mmse"], "prompts": 5000},
    "sweep": {"network.width": [4, 16, 64], "seed": "0..2"},
}
grid = iclbayes.sweep(experiment, folder / "grid.nc", code={"Gru": Gru})

# %% [markdown]
# ## 6. Its table and its figure
#
# Both average over the seeds, and their errors cover the seeds and the prompts. The figure shows
# the network's gap to Bayes, to ridge regression, and to the discrete MMSE predictor, which knows
# the three centres but not the spread about them. A table can also be written as `.tex` or `.csv`.

# %%
iclbayes.table(grid, folder / "table.md", predictors="model", variables="mean_gap")
print((folder / "table.md").read_text(encoding="utf-8"))
iclbayes.plot(grid, folder / "tutorial.png", size=(5.5, 3.4))

# %% [markdown]
# At the terminal, `iclbayes summarize tutorial-output/grid.nc` now describes what you saved.
