# The least risk that pretraining can reach, as dimension and component count grow together.
#   iclbayes sweep examples/prior_size.yaml -o size.nc --plot size.png
prior:
  preset: random
task:
  prior: own
k: [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 1024]
prompts: 5e4
sweep:
  size:   # A name of your own: its keys move together.
    prior.dim: [2, 4, 8, 16]
    prior.components: [4, 16, 64, 256]
