run: train
prior: {preset: gaussian-tasks, dim: 8}
network: {tokens: paired, layers: 3, width: 48, heads: 2, feed_forward: 96}
data: {length: 16, batch_size: 128}
training: {steps: 4000, target: noiseless, snapshots: 0}
compare:
  predictors: [discrete_mmse, ridge]
  prompts: 5000
  tests:
    seen: {task: {prior: own}}
    new: {task: {prior: {preset: gaussian}}}
sweep:
  prior.components: [4, 128, 16384]
  seed: 0..2
