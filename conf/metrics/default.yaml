collectors: [console, pickle, tensorboard]
frequent_allowlist: [tensorboard] # who gets the frequent statistics; [] is every collector
frequent_period_steps: 500
custom: {} # your own collectors, as NAME: {_target_: module.Class, ...}
