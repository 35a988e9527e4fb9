# The transition-state screener. It trains on the bundled xTB table unless you set --data.path.
model:
  classifier:
    type: centre
  learning_rate: 0.003
  weight_decay: 1.0
trainer:
  max_steps: 1000
  val_check_interval: 50
