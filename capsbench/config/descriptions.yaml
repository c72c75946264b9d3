# What editors show for each key of a study file. 'section.key' takes precedence over 'key'.
name: The name of the results folder under --out. By default, the study file's name.
data: The dataset's path relative to this file, or a name to give a path with --data NAME=PATH. Without --data, ivus20, ivus40 and ivus20_cohort are simulated data.
datasets: Several datasets to run the study on, in place of 'data'. Each entry may override the study's settings.
where: "Use only the images with these values in the manifest's columns, such as {view: 2CH}."
also_test: Further test sets for the same trained networks, by name.
baseline: The method that the others are compared with.
seeds: Repeat every trial with each of these random seeds.
observer: Whose contours are the truth in the IVUS challenge's test set.
published: The numbers of the paper's tables to show beside the results.
grid: "Settings to vary, such as {split.images: [50, 150]}. The methods are compared under every combination."
preview: Settings that replace the study's under --profile preview, for a quick first look.
tune: For each method, the settings to try. Each fold keeps those with the best validation Dice.
range: The lowest and highest value for a search to sample.
log: The lowest and highest value for a search to sample on a log scale.
search: Sample each method's settings, and stop poor candidates early. A method without an entry under 'tune' searches its learning rate and weight decay.
trials: How many candidates each method tries in each fold.
search.seed: The random seed with which the candidates are sampled.
also_untuned: Also report the methods without tuning.

groups: Ablations, by name. Each varies some settings of one method, and gets its own table.
stages: Ablations that run in order. The variant with the best validation Dice is the next stage's starting point.
method: The method to vary. It can be left out if the study has only one.
base: Changes to the method that all the variants share.
vary: "The settings to try, such as {window: [3, 5, 7]}, or a list of changes."

transfer: Train on another dataset first, then test or fine-tune on the study's data.
from: The dataset to train on first, with its own split and training settings.
modes: Which to compare. retrained uses only the study's data, zero_shot only the other dataset, and fine_tuned first one and then the other.
fine_tune: Training settings for the fine-tuning.

report: How the results are reported. Changing it trains nothing again.
metrics: The metrics to show. The findings are based on the first.
margin: The largest difference at which two methods count as equivalent. Give one number for the first metric, or one for each metric. By default, 1 Dice point.
average: Whether each frame or each patient counts equally in the mean scores.

split: How the patients are divided into training, validation and test sets.
split.images: How many images to use for training and validation. By default, all outside the test set.
split.patients: The number or the list of patients to use for training and validation.
split.seed: The random seed that picks the patients and their images.
split.validation: Patients to validate on in every fold. Then 'images' and 'patients' count only the training set.
test: The test patients, as a count or a list. By default, 30% of the patients. With 'all', each patient is tested once by cross-validation.
images: Take whole patients until there are at least this many images.
patients: A number of patients, or a list of their ids.
folds: Into how many parts the training patients are divided. Each method trains once per part, and validates on that part. By default, 5.
draws: In place of folds, how many times to sample new training patients. 'images' or 'patients' sets each sample's size.
run_folds: Train only these folds or draws, counted from 0.
column: A manifest column that says train, validation or test for each image, or gives the number of its fold.
order: The order in which patients are picked. largest_first is the paper's, which tests on the patients with the fewest images.

train: How the networks are trained.
recipe: The set of defaults for the other training settings. By default, standard.
steps: How many batches to train on. Give this or epochs.
epochs: How many passes over the training set to make. Give this or steps.
size: With auto, the resolution and the patch are chosen from the data. Otherwise whole frames are resized to this square, or to [height, width].
spacing: The pixel size that scans are resampled to, in mm. Give one number, or one for each axis with the slices first. For data without a pixel size, it counts the images' own pixels.
patch: The size of the parts that are cut from the resampled scans, as [height, width] or [depth, height, width].
batch: The number of images or patches in each step.
last_batch: Whether the last batch of a pass is left short, or filled up with images from the start.
seed: The random seed for the initial weights, the order of images and the augmentation.
optimiser: The optimiser. muon leaves biases and scales to adamw. sgd uses Nesterov momentum.
weight_decay: The optimiser's weight decay.
momentum: The momentum of sgd and muon, or the first beta of adam and adamw.
warmup: The number of steps over which the learning rate rises to 'lr'.
schedule: How the learning rate changes. late_decay holds it, then lowers it to zero over the last quarter.
weights: Whether to test the weights with the best validation Dice, or the last ones.
precision: The number format of the forward pass in training. auto uses bfloat16 where the model and the device gain from it. matwo always uses float32.
normalise: Whose mean and deviation normalise the intensities. 'window' first clips them, as is usual for CT. A list sets each channel's.
grey: Turn colour images, or images with several channels, into one channel.
context: How many neighbouring slices or frames the network also sees on each side.
labels: Soft labels keep each class's share of a resized pixel. Hard labels give each pixel one class.
validation: Validate against the masks at their own size (native), or at the training size (resized).
checkpoint_seconds: How often training saves its state, so that it can resume. It changes no result.
stall_seconds: A trial that makes no progress for this long is restarted. It changes no result.

augment: Random changes to the training images. 0 turns one off.
rotate: The largest rotation, in degrees.
flip: Mirror along both axes (true), along one, or not at all (false). auto mirrors left to right, unless a class keeps to one side.
scale: The largest zoom. 0.25 zooms in or out by a factor of up to 1.25.
shift: The largest shift, as a share of the image's side.
elastic: The strength of a smooth random deformation, as a share of the image's side.
gamma: The largest change of contrast. 0.5 raises intensities to a power from 1/1.5 to 1.5.
gain: The largest change of brightness. 0.35 multiplies intensities by 1/1.35 to 1.35.
shading: The strength of a change of brightness that varies smoothly over the image.
noise: The strength of a random change of brightness in each pixel, like speckle.
custom: Your own augmentation, as package.module:Name. It is applied last.
custom_args: Arguments for your own augmentation. Quote a value to pass it as text.

evaluate: What is done to the predictions before they are scored. Changing it trains nothing again.
mirror: Average the predictions over mirror images. auto does so along one axis, if training flips.
largest_component: Keep only each class's largest connected region. auto does so if each class is one piece in the training volumes.
fill_holes: Fill background that a class encloses with that class.

methods: The methods to compare, under names that you choose.
model: A built-in network, or your own as package.module:Name.
args: Arguments for your own network. Quote a value to pass it as text.
depends_on: "Files, folders and environment variables that your own code uses without naming them, such as [atlas.npy, $GAIN]. A change to one trains again."
predictions: In place of a model, a folder of masks that another tool or observer made.
lr: The learning rate. Its default depends on the model and the recipe.
loss: A built-in loss, or your own as package.module:Name.
loss_args: Arguments for your own loss. Quote a value to pass it as text.
loss_takes: The form in which your own loss expects the network's output. By default, capsbench tries the loss to find out.
loss_labels: The form in which your own loss expects the labels. By default, capsbench tries the loss to find out.
levels: For your own network, how many levels a U-Net that matches it gets.
softmax: Whether to apply a softmax to your own network's output. By default it is applied, unless the output already holds probabilities.
output: If your own network returns several outputs, the key or the position (from 0) of its prediction.
match: For unet_res, the method whose number of levels and parameters to copy.
dims: Whether the network takes 2D or 3D inputs. By default, U-Nets take 3D where a volume's voxels are nearly cubes.
strides: For U-Nets, by how much each level shrinks each axis of the level before, such as [[1, 1], [2, 2]].
widths: For U-Nets, the number of channels at each level.
deep_supervision: For nnunet, also compute the loss at lower resolutions.
encoder: For unet_pretrained, the name of a timm model. For dino, a model's name on Hugging Face, or a folder.
pretrained: For unet_pretrained, whether to start from the encoder's published weights, which are downloaded.
shape: For matwo, the number of capsule types at each level.
layout: For matwo, 'original' builds the network of Bonheur et al. (2019), which has its own shape.
window: For matwo, the side of the window from which a capsule takes its inputs.
pose_size: For matwo, the side of each capsule's pose matrix.
appearance_size: For matwo, the side of each capsule's appearance matrix.
pose_treatment: For matwo, whether the pose transformation is scaled, and whether the pixel's coordinates are added to it.
routing: For matwo, the routing algorithm between capsule layers.
iterations: For capsule networks, the number of routing iterations.
reconstruction: For matwo, from which capsules a decoder rebuilds the image, as an extra loss.
reconstruction_weight: For matwo, the weight of the reconstruction's mean squared error in the loss.
kernel: For matwo, the fast capsule layer (fused) or the slow one in plain PyTorch (reference).

ema: Validate and test a running average of the weights, which keeps this share of itself at each step, such as 0.99.
clip_norm: The largest length that the gradient of all parameters together may have.
lr_scale: "Factors on lr for the parameters whose names match, such as {'encoder.*': 0.1}. 0 freezes them."
optimiser_args: The arguments of an optimiser that is named as package.module:Class.
step: Your own function that runs the network on a batch and returns the loss, as package.module:name.
step_args: Further arguments of that function.
teacher: Also learn from unlabelled images, with the masks of this method, or with self the network's own.
side: For dino, the size that the encoder's input is resized to.
tool: Another program that trains and predicts by itself. nnunet is the real nnU-Net.
configuration: nnU-Net's configuration. auto is 3d_fullres for volumes, and 2d for frames.
steps_per_epoch: The steps in one of nnU-Net's epochs.
trainer: The name of nnU-Net's trainer class.
python: The Python program of the environment that has nnU-Net.
