# Do capsules beat a U-Net of their size when images are scarce? Three sets of real ultrasound:
# hearts (CAMUS), fetal heads (HC18) and breast lesions (BrEaST). reports/ultrasound has the answer.
#
#   capsbench run studies/ultrasound.yaml --data camus=PATH --data hc18=PATH --data breast=PATH
#       198 trials, about 75 minutes on 2 cores
name: ultrasound
datasets:
  # 240 images are kept for training, so that the six draws of 40 images share no patient, and all
  # other patients are tested. BrEaST has only 252 images in all, so it keeps 180.
  camus: {data: camus, split: &camus {test: {patients: 50}}}
  hc18: {data: hc18, split: &hc18 {test: {images: 83}}}
  breast: {data: breast, split: &breast {test: {patients: 72}}}
  # The smallest size again under the paper's recipe, which sees as many frames in 6,000 steps of
  # one. This anatomy is upright, so it turns by 15 degrees, not 180, and is never mirrored.
  camus (paper's recipe):
    data: camus
    split: *camus
    train: &paper {steps: 6000, optimiser: adam, augment: {rotate: 15, flip: false, noise: 0}}
    grid: &smallest {split.images: [10], train.recipe: [paper]}
    methods: &pair {fast: null}
  hc18 (paper's recipe): {data: hc18, split: *hc18, train: *paper, grid: *smallest, methods: *pair}
  breast (paper's recipe): {data: breast, split: *breast, train: *paper, grid: *smallest, methods: *pair}
split: {draws: 6}
# The report in reports/ultrasound was made with these settings.
train: {size: 64, optimiser: adamw, precision: float32, augment: {noise: 0.12}}
methods:
  capsnet: {model: matwo, shape: [3, 5, 7, 9]}
  unet: {model: unet_res, match: capsnet}
  fast: {model: unet_fast, train: {steps: 2800, batch: 4}}
baseline: unet
grid:
  split.images: [10, 40, 160]
# Dice leads, and methods within 1 point of it are equivalent.
report: {metrics: [dice, hd95], margin: 1}
