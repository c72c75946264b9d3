# How do the three capsule networks compare with a U-Net? They differ in size; the report says how.
#
#   capsbench run studies/architectures.yaml
#       simulated preview: 4 trials, about 4 min on 2 cores
#   capsbench run studies/architectures.yaml --data ivus20=PATH
#       20 trials of 40,000 steps; wants GPUs
name: architectures
data: ivus20
split: {folds: 5, test: {patients: 5}, images: 250, patients: 5}
train: {epochs: 200, size: 256, augment: {rotate: 180, flip: true}}
methods:
  capsnet: {model: matwo, shape: [3, 6, 12, 24, 48], loss: spread, lr: 1e-3}
  original: {model: matwo, layout: original, pose_treatment: original, loss: spread, lr: 1e-3}
  segcaps: {model: segcaps, loss: spread, lr: 1e-3}
  unet: {model: unet_res, match: capsnet, loss: generalized_dice, lr: 2e-4}
baseline: unet

# One fold, with the settings of the scarcity preview.
preview:
  split: {run_folds: [1]}
  train: {size: 32, steps: 4000}
  methods: {capsnet: {shape: [3, 5, 7, 9]}, unet: {lr: 2e-3}}
