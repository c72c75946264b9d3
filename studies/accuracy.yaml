# How close does the quick baseline come to published accuracy, and how soon? It has the settings
# that `capsbench init` writes, on three public tasks. reports/accuracy has the answer, and says
# how to prepare the data.
#
#   capsbench run studies/accuracy.yaml --data hippocampus=PATH --data drive=PATH --data acdc=PATH
name: accuracy
datasets:
  hippocampus: {split: {column: split, folds: 5, test: all}}
  drive: {split: {column: split, folds: 5}}
  acdc: {split: {folds: 5, test: all}}
train: {steps: 3000, size: auto, augment: {rotate: 15, flip: auto}}
methods:
  fast: {model: unet_fast}
report: {metrics: [dice, hd95]}
