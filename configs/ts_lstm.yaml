# The classifier of the XTBTSScreener notebook, for comparison. It is not rotationally invariant,
# and its probabilities assume that half of all searches fail. Use ts_screener in production.
model:
  classifier:
    type: lstm
    rows: 60
    hidden: 6
  learning_rate: 0.0001
  weight_decay: 0.0
  schedule: constant
  calibrate: false
data:
  path: ts_xtb # the notebook's table is roo_co2_full_data_augmented_expanded
  balance: downsample
  group_by: none
  val_size: 0.2
  test_size: 0.0
  batch_size: 64
trainer:
  max_epochs: 55
  check_val_every_n_epoch: 1
