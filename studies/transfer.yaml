# Does what works at 20 MHz work at 40 MHz? Retraining is Tables 11 and 12 of Bargsten, Raschka and
# Schlaefer (2021); zero-shot and fine-tuned transfer are ours. All three share one test set.
#
#   capsbench run studies/transfer.yaml
#       simulated preview: 16 trials, about 4 min on 2 cores
#   capsbench run studies/transfer.yaml --data ivus20=PATH --data ivus40=PATH
#       120 trials, 30 of them shared with scarcity.yaml and 30 without training; wants GPUs
name: transfer
data: ivus40
split: {folds: 5, test: {images: 27}, images: 50}
train: {epochs: 200, size: 256, augment: {rotate: 180, flip: true}}
methods:
  capsnet: {model: matwo, loss: spread, lr: 1e-3}
  unet: {model: unet_res, match: capsnet, loss: generalized_dice, lr: 2e-4}
baseline: unet
published: [11, 12]
transfer:
  from:
    data: ivus20
    split: {folds: 5, test: {patients: 5}, images: 250, patients: 5}
  modes: [retrained, zero_shot, fine_tuned]
grid:
  methods.capsnet.shape: [[3, 5, 7, 9], [3, 6, 12, 24], [3, 6, 12, 24, 48]]

# Only the smallest networks, with the settings of the scarcity preview.
preview:
  split: {run_folds: [1, 3]}
  train: {size: 32, steps: 4000}
  methods: {capsnet: {shape: [3, 5, 7, 9]}, unet: {lr: 2e-3}}
  grid: {}
