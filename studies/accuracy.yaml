# How close does the quick baseline come to published accuracy, and how soon? It has the settings
# that `capsbench init` writes, on three public tasks. reports/accuracy has the answer, and says
# how to prepare the data.
#
#   capsbench studies accuracy --to accuracy.yaml
#   python -m venv nnunet && nnunet/bin/pip install nnunetv2
#   capsbench run accuracy.yaml --data hippocampus=PATH --data drive=PATH --data acdc=PATH
name: accuracy
datasets:
  hippocampus: {split: {column: split, folds: 5, test: all}}
  drive: {split: {column: split, folds: 5}}
  acdc: {split: {folds: 5, test: all}}
  # The real nnU-Net gets about seven times the time of `fast`, on one fold.
  drive (first fold):
    data: drive
    split: {column: split, folds: 5, run_folds: [0]}
    methods:
      nnunet: {tool: nnunet, python: nnunet/bin/python, epochs: 10, steps_per_epoch: 10}
train: {steps: 3000, size: auto, augment: {rotate: 15, flip: auto}}
methods:
  fast: {model: unet_fast}
report: {metrics: [dice, hd95]}
