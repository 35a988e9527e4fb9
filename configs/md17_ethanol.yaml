# The model and hyperparameters of E3x's MD17 tutorial.
model:
  potential:
    type: mpnn
    features: 32
    max_degree: 2
    num_basis_functions: 16
    cutoff: 5.0 # Å
  targets:
    - type: energy # 0.5 * (energy MSE + force MSE), in kcal/mol and Å
      loss: squared
      unit: kcal/mol
      denominator: 1.0
      energy_weight: 0.5
      forces_weight: 0.5
  optimizer: adam
  learning_rate: 0.01
  schedule: constant
  warmup_steps: 0
  weight_decay: 0.0
  clip_ratio: null
  refit_offsets: false
data:
  path: md17_ethanol.npz # downloaded on first use
  train_size: 900
  val_size: 100
  batch_size: 10
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 1
