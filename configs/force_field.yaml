# The default network and hyperparameters. It trains on the bundled ethanol data for two minutes,
# unless you set --data.path, or --trainer.max_time, max_epochs or max_steps.
model:
  potential:
    type: heron
    channels: 32
    layers: 3
    max_degree: 2 # l_max
    cutoff: 5.0 # Å
  targets:
    - type: energy # includes forces and stress, if the data has them
      loss: absolute
  optimizer: soap
  # learning_rate: 0.005 # this default is lowered for long runs, and a value that you set is not
  weight_decay: 0.01
  schedule: linear # decays to zero at the time or step limit
