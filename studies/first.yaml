# A first study: a capsule network against a U-Net of its size, on simulated ultrasound of arteries.
#
#   capsbench run studies/first.yaml
name: first
data: ivus20_cohort
split: {draws: 5, images: 40, validation: {patients: 10}, test: {patients: 100}}
train: {size: 32, steps: 1500, batch: 1, augment: {rotate: 180, flip: true}}
methods:
  capsnet: {model: matwo, shape: [3, 5, 7, 9]}
  unet: {model: unet_res, match: capsnet}
baseline: unet
report: {metrics: [dice]}
