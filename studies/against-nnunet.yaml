# How does a small, quick U-Net compare with nnU-Net? This study trains only the U-Net. nnU-Net's
# scores on the same splits are in docs/performance.md.
#
#   capsbench run studies/against-nnunet.yaml --data camus=PATH --data hc18=PATH --data breast=PATH
#       9 trials, about 3 minutes on 2 cores.
name: against-nnunet
datasets:
  camus: {split: {images: 20, test: {patients: 30}}}
  hc18: {split: {images: 40, test: {patients: 60}}}
  breast: {split: {images: 40, test: {patients: 60}}}
split: {folds: 5, run_folds: [0, 1, 2], order: largest_first}
methods:
  fast: {model: unet_fast}
