collectors: [console, pickle, tensorboard] # also: wandb, mlflow, dopamine_logs
frequent_allowlist: [tensorboard, wandb, mlflow] # who gets the frequent statistics; [] is all
frequent_period_steps: 500
custom: {} # your own collectors, as NAME: {_target_: module.Class, ...}
