# Does a sampled search find settings as good as a full grid's, at a fifth of its cost? Only
# validation Dice is of interest, so the test set is tiny. docs/performance.md has the answer.
#
#   capsbench run studies/search-or-grid.yaml --data camus=PATH --data breast=PATH
#       About 9 minutes on 2 cores
name: search-or-grid
datasets:
  camus (grid):
    data: camus
    split: {images: 20}
    tune: &grid
      fast:
        lr: [1e-3, 5e-3, 2.5e-2]
        train.weight_decay: [0.01, 0.1, 1]
        train.augment.scale: [0, 0.25, 0.5]
        train.augment.gamma: [0, 0.5, 1]
  camus (search):
    data: camus
    split: {images: 20}
    search: {trials: 20}
    tune: &ranges
      fast:
        lr: {log: [1e-3, 2.5e-2]}
        train.weight_decay: {log: [0.01, 1]}
        train.augment.scale: {range: [0, 0.5]}
        train.augment.gamma: {range: [0, 1]}
  breast (grid): {data: breast, split: {images: 40}, tune: *grid}
  breast (search): {data: breast, split: {images: 40}, search: {trials: 20}, tune: *ranges}
split: {folds: 1, validation: {patients: 30}, test: {patients: 2}}
train: {steps: 600, warmup: 50}
methods:
  fast: {model: unet_fast}
