# Does a capsule network gain over a U-Net of its size as training images grow scarce?
# Tables 9 and 10 of Bargsten, Raschka and Schlaefer (2021).
#
#   capsbench run studies/scarcity.yaml
#       simulated preview: 12 trials, about 5 min on 2 cores
#   capsbench run studies/scarcity.yaml --data ivus20=PATH
#       the paper's 90 trials; wants GPUs
name: scarcity
data: ivus20
split: {folds: 5, test: {patients: 5}, seed: 0}
train: {epochs: 200, size: 256, augment: {rotate: 180, flip: true}}
methods:
  capsnet: {model: matwo, loss: spread, lr: 1e-3}
  unet: {model: unet_res, match: capsnet, loss: generalized_dice, lr: 2e-4}
baseline: unet
published: [9, 10]
grid:
  split: [{images: 50, patients: 1}, {images: 150, patients: 5}, {images: 250, patients: 5}]
  methods.capsnet.shape: [[3, 5, 7, 9], [3, 6, 12, 24], [3, 6, 12, 24, 48]]

# The smallest networks on small images. At the paper's rate the U-Net is still untrained after
# so few steps, which would pass for a capsule gain; hence its higher rate here. Folds 1 and 3 are
# those whose validation Dice levels off within so few steps.
preview:
  split: {run_folds: [1, 3]}
  train: {size: 32, steps: 4000}
  methods: {capsnet: {shape: [3, 5, 7, 9]}, unet: {lr: 2e-3}}
  grid:
    split: [{images: 50, patients: 1}, {images: 150, patients: 5}, {images: 250, patients: 5}]
