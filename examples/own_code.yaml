# A grid over a problem and a network from own_code.py. It needs --code own_code.py.
run: train
problem: {name: DriftingCoin}
network: {architecture: GatedConv, width: 16}
data: {length: 32, batch_size: 64, validation_size: 256}
training: {steps: 300, warmup_steps: 20, validate_every: 100}
predictors: [laplace]
sweep:
  problem.options.rate: [0.01, 0.1]
  network.options.kernel: [3, 9]
  seed: 0..2
