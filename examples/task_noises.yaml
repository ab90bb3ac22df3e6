# How many examples retrieve best, against the two task noises?
#   iclbayes sweep examples/task_noises.yaml -o noises.nc --plot noises.png
k: 0..63
prompts: 1e5
sweep:
  prior.delta_mu: geomspace(1/256, 1, 9)
  prior.delta_w: geomspace(1/256, 1, 9)
