# Written by `make accept-edits`.
agent/augmentation.py: 086cb22a236dc4a9
agent/averaging.py: 04d24759689e50af
agent/data_losses.py: 0c3712fcaa896383
agent/optimizer.py: 23c3647d81f782f8
agent/targets.py: ca0b53c0cc32a493
agent/update.py: 5f206d36c61b916d
networks/heads.py: 6bea2c82f7a1bab8
networks/inputs.py: ebb0ae0349551efa
networks/layers.py: 3bcb5dd029461e94
networks/losses.py: ab1f2e7fbd2b9935
networks/q_network.py: d03ecbc058da8ad6
networks/value_scale.py: 3732b5750fc2ada6
replay/batches.py: 750207733509021d
replay/buffer.py: f9bf644895ed47e5
replay/frames.py: 13f53c8bcad4b46e
replay/pixels.py: 6485d48a8f949bf4
replay/sampling.py: 2a8f6c1465921430
