"""The data and studies of the samples `stored/format2-kinds` and `stored/format3`."""

import numpy as np
import pydicom
import SimpleITK as sitk
from conftest import ring, save, write_dicom

OWN_CODE = """\
from torch import nn
class Tiny(nn.Sequential):
    def __init__(self, in_channels, classes, width):
        super().__init__(
            nn.Conv2d(in_channels, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, classes, 1)
        )
"""
UNET = "model: unet_res, widths: [3, 4]"
FRAMES = "size: [16, 20]"
FORMAT_2_STUDIES = {
    "ct": (UNET, f"{FRAMES}, context: 1"),
    "mri": ("model: unet_fast, widths: [4, 4]", f"{FRAMES}, precision: float32"),
    "colour": ("model: 'tiny:Tiny', args: {width: 6}", f"{FRAMES}, context: 1"),
    "dicom_ct": (UNET, f"{FRAMES}, normalise: window"),
    "stacks": (UNET, f"{FRAMES}, normalise: volume"),
    "grey": ("model: matwo, shape: [2, 3], window: 3", f"{FRAMES}, normalise: image, grey: true"),
}
STUDIES = FORMAT_2_STUDIES | {
    "patches": (UNET, "spacing: 1.5, patch: [12, 12], batch: 4, ema: 0.9"),
    "patches_3d": ("model: unet_fast, dims: 3, widths: [4, 4]", "patch: [4, 16, 16], batch: 2"),
}


def write_scan(stem, kind, seed):
    """Returns the files of the image and of the mask."""
    images, masks = map(np.stack, zip(*(ring(10 * seed + n) for n in range(5)), strict=True))
    hounsfield = 4 * images.astype("i2") - 900
    if kind in ("ct", "mri", "patches", "patches_3d"):
        paths = [stem.with_suffix(".nii"), stem.with_suffix(".mask.nii")]
        image = hounsfield if kind == "ct" else images * (1.0 + seed)
        for path, voxels in zip(paths, (image, masks), strict=True):
            sitk.WriteImage(sitk.GetImageFromArray(voxels), path)
        return paths
    if kind == "stacks":
        paths = [stem.with_suffix(".npy"), stem.with_suffix(".mask.npy")]
        for path, stack in zip(paths, (images, masks), strict=True):
            np.save(path, stack)
        return paths
    mask = save(stem.with_suffix(".mask.png"), masks[0])
    if kind == "dicom_ct":
        path = write_dicom(stem.with_suffix(".dcm"), np.uint16(hounsfield[0] + 1024), bits=16)
        header = pydicom.dcmread(path)
        header.Modality, header.RescaleIntercept = "CT", -1024
        header.save_as(path)
        return path, mask
    for number, image in reversed(list(enumerate(images[:2]))):
        colours = np.stack([image, 255 - image, image // 3], 2)
        path = save(stem.with_name(f"{stem.name}_{number}.png"), colours)
    return path, mask


def write_study(folder, kind):
    (folder / kind).mkdir(parents=True)
    rows = ["image,mask,patient"]
    for seed in range(4):
        image, mask = write_scan(folder / kind / f"p{seed}", kind, seed)
        rows.append(f"{image.name},{mask.name},p{seed}")
    (folder / kind / "manifest.csv").write_text("\n".join(rows))
    (folder / "tiny.py").write_text(OWN_CODE)
    method, train = STUDIES[kind]
    (folder / f"{kind}.yaml").write_text(
        f"data: {kind}\nsplit: {{folds: 1, test: [p0], validation: [p1]}}\n"
        f"train: {{steps: 120, warmup: 0, {train}}}\n"
        f"methods: {{net: {{{method}, lr: 2e-2}}}}\n"
    )
    return folder / f"{kind}.yaml"
