# What helps most when labels are few: capsules, the training recipe, or unlabelled images? Each is
# tried on a U-Net of the capsule network's size, on hearts (CAMUS), fetal heads (HC18) and breast
# lesions (BrEaST), at the resolution that capsbench chooses.
#
#   capsbench run studies/what-helps.yaml --data camus=PATH --data hc18=PATH --data breast=PATH
#       315 trials, for hours on 2 cores. It needs: pip install 'capsbench[dino]'
name: what-helps
datasets:
  camus: {split: {test: {patients: 40}}}
  hc18: {split: {test: {patients: 70}}}
  breast: {split: {test: {patients: 70}}}
split: {draws: 5, validation: {patients: 10}}
methods:
  unet: {model: unet_res, match: capsnet}
  capsnet: {model: matwo, shape: [3, 5, 7, 9]}
  # The paper's recipe, for 6,000 steps of one frame. This anatomy is upright, so it turns by 15
  # degrees, not 180, and is never mirrored.
  unet_paper_recipe:
    model: unet_res
    match: capsnet
    train: &paper {recipe: paper, size: 64, steps: 6000, augment: {rotate: 15, flip: false}}
  capsnet_paper_recipe: {model: matwo, shape: [3, 5, 7, 9], train: *paper}
  dino: {model: dino, train: {precision: bfloat16}}
  unet_taught: {model: unet_res, match: capsnet, teacher: dino}
  capsnet_taught: {model: matwo, shape: [3, 5, 7, 9], teacher: dino}
baseline: unet
grid:
  split.images: [5, 20, 80]
report: {metrics: [dice], margin: 1}
