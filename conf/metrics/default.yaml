collectors: [console, pickle, tensorboard]
frequent_allowlist: [tensorboard, wandb, mlflow]
frequent_period_steps: 500
custom: {}
