# What do unlabelled images add, when only 4 to 10 images have masks? Each taught network is also
# compared with one that gets about the same processor time, and no teacher.
#
#   capsbench run studies/few-labels.yaml --data camus=PATH --data hc18=PATH --data breast=PATH
#       108 trials, about 30 minutes on 2 cores. It needs: pip install 'capsbench[dino]'
name: few-labels
datasets:
  camus: {split: {images: 4, test: {patients: 20}}}
  hc18: {split: {images: 5, test: {patients: 50}}}
  breast: {split: {images: 10, test: {patients: 50}}}
split: {draws: 6, validation: {patients: 10}}
methods:
  alone: {model: unet_fast, train: {steps: 1000}}
  self_taught: {model: unet_fast, teacher: self, train: {steps: 1000}}
  as_long_as_self: {model: unet_fast, train: {steps: 1800}}
  dino: {model: dino, train: {precision: bfloat16}}
  dino_taught: {model: unet_fast, teacher: dino, train: {steps: 1000}}
  as_long_as_dino: {model: unet_fast, train: {steps: 8000}}
baseline: alone
report: {metrics: [dice]}
