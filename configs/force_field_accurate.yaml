# A wider network, for runs of half an hour or more. Other options are as in force_field.yaml.
model:
  potential:
    type: heron
    channels: 96
    layers: 3
    max_degree: 3 # l_max
    cutoff: 5.0 # Å
  learning_rate: 0.0012 # in long runs, a higher rate degrades out-of-distribution accuracy
  weight_decay: 0.0 # in long runs on small datasets, it raises the validation error
trainer:
  max_time: 30min
  val_check_interval: 1000
