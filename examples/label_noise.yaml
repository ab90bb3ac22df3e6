# Noisy labels, at three task noises.
#   iclbayes sweep examples/label_noise.yaml -o labels.nc --plot labels.png
k: 0..63
prompts: 1e5
sweep:
  task.label_noise: [0, 0.5, 1, 2]
  prior.delta: [1/81, 1/9, 1]
