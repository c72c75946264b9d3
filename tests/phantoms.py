"""One phantom, and writers that save it as scanners and labelling tools do."""

from typing import NamedTuple

import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid

RAS = np.diag([-1.0, -1, 1, 1])
AFFINE = np.array([[0.8, 0, 0, -20], [0, 0.6, 0, 35], [0, 0, 1.5, 110], [0, 0, 0, 1]])
PER_MM = {"mm": 1, "cm": 0.1, "um": 1000, "m": 0.001}


class Volume(NamedTuple):
    voxels: np.ndarray
    """(x, y, z), perhaps with a fourth axis."""
    affine: np.ndarray = AFFINE
    """To millimetres towards the left, the back and the head."""

    def stored_as(self, order, signs):
        """The same voxels at the same places, on other axes."""
        voxels, affine = self.voxels, self.affine.copy()
        for axis in np.flatnonzero(np.array(signs) < 0):
            affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
            voxels, affine[:, axis] = np.flip(voxels, axis), -affine[:, axis]
        return Volume(np.moveaxis(voxels, order, (0, 1, 2)), affine[:, [*order, 3]])

    def cropped(self, start, stop):
        affine = self.affine.copy()
        affine[:, 3] = self.affine @ [*start, 1]
        return Volume(self.voxels[tuple(map(slice, start, stop))], affine)

    @property
    def slices(self):
        """As capsbench shows a volume that is stored along `AFFINE`."""
        return self.voxels.T


def phantom(seed, affine=AFFINE, size=(20, 18, 10)):
    """A CT image and its mask, with a large class and a small one. Neither has any symmetry."""
    random, mask = np.random.default_rng(seed), np.zeros(size, "u1")
    x, y = random.integers(0, 2, 2)
    mask[2 + x : 9 + x, 3 + y : 9 + y, 1:6] = mask[2 + x : 5 + x, 9 + y : 12 + y, 1:4] = 1
    mask[13:17, 11:15, 5:8] = 2
    image = np.array([0, 300, 600])[mask] + random.normal(0, 20, size)
    image[:, -2:] = -1000
    return Volume(image.astype("i2"), affine), Volume(mask, affine)


def write_nifti(path, volume, unit="mm", kind=nibabel.Nifti1Image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = kind(volume.voxels, np.diag([*[PER_MM[unit]] * 3, 1]) @ RAS @ volume.affine)
    image.header.set_xyzt_units({"um": "micron", "m": "meter"}.get(unit, unit))
    image.to_filename(path)
    return path


def write_itk(path, volume, unit="mm", **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    has_layers, steps = volume.voxels.ndim == 4, PER_MM[unit] * volume.affine[:3]
    image = sitk.GetImageFromArray(volume.voxels.swapaxes(0, 2), has_layers)
    image.SetSpacing(sides := np.linalg.norm(steps[:, :3], axis=0))
    image.SetDirection((steps[:, :3] / sides).ravel())
    image.SetOrigin(steps[:, 3])
    for key, value in fields.items():
        image.SetMetaData(key, str(value))
    sitk.WriteImage(image, path)
    content = path.read_bytes().replace(b"kinds: vector", b"kinds: list", 1)
    if unit != "mm":
        line = f'space units: "{unit}" "{unit}" "{unit}"\n'.encode()
        content = content.replace(b"space origin", line + b"space origin", 1)
        content = content.replace(b"DimSize", f"DistanceUnits = {unit}\nDimSize".encode(), 1)
    path.write_bytes(content)
    return path


def item(**fields):
    made = pydicom.Dataset()
    made.update(fields)
    return made


def new_dicom(kind, **fields):
    data = item(SOPClassUID=kind, SOPInstanceUID=uid.generate_uid(), **fields)
    data.ensure_file_meta()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return data


def _text(numbers):
    return [f"{number:.6f}" for number in numbers]


def _series_fields(volume, patient):
    sides = np.linalg.norm(volume.affine[:3, :3], axis=0)
    uids = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    return (
        {"Modality": "CT", "PatientID": patient, **{key: uid.generate_uid() for key in uids}},
        {"PixelSpacing": _text(sides[1::-1]), "SliceThickness": 1},
        {"ImageOrientationPatient": _text((volume.affine[:3, :2] / sides[:2]).T.ravel())},
    )


def write_series(folder, volume, patient="Secret", names=None):
    """A file for each slice, each with its own intercept, under names that are out of order."""
    folder.mkdir(parents=True, exist_ok=True)
    common, measures, orientation = _series_fields(volume, patient)
    voxels, paths = volume.voxels.reshape(*volume.voxels.shape[:3], -1), []
    numbers = np.random.default_rng(0).permutation(voxels[0, 0].size)
    for number, (z, time) in zip(numbers, np.ndindex(voxels.shape[2:]), strict=True):
        data = new_dicom(uid.CTImageStorage, **common, **measures, **orientation)
        data.ImagePositionPatient = _text(volume.affine[:3] @ [0, 0, z, 1])
        data.InstanceNumber, data.TriggerTime = int(number), 40 * time
        data.RescaleSlope, data.RescaleIntercept = 0.5, -1024 - z
        stored = (2 * (voxels[:, :, z, time].T.astype(int) + 1024 + z)).astype("u2")
        data.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        paths.append(folder / (names or "IM{}").format(number))
        data.save_as(paths[-1], enforce_file_format=True)
    return paths


def write_enhanced(path, volume, patient="Secret"):
    """All the slices in one file, the last first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    common, measures, orientation = _series_fields(volume, patient)
    data = new_dicom(uid.EnhancedCTImageStorage, **common)
    data.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(**measures)], PlaneOrientationSequence=[item(**orientation)]
        )
    ]
    places = (volume.affine[:3] @ [0, 0, z, 1] for z in range(volume.voxels.shape[2])[::-1])
    data.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=_text(place))]) for place in places
    ]
    data.set_pixel_data(volume.slices[::-1].copy(), "MONOCHROME2", 16, generate_instance_uid=False)
    data.save_as(path, enforce_file_format=True)
    return path


def write_structures(path, structures, affine=AFFINE, series=None):
    """`structures` has each name's contours, as voxel numbers (points, 3)."""
    data = new_dicom(uid.RTStructureSetStorage, Modality="RTSTRUCT")
    data.StructureSetROISequence, data.ROIContourSequence = [], []
    for number, (name, contours) in enumerate(structures.items(), start=1):
        drawn = [
            item(
                ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT",
                ContourData=_text(nibabel.affines.apply_affine(affine, points).ravel()),
            )
            for points in contours
        ]
        data.StructureSetROISequence.append(item(ROINumber=number, ROIName=name))
        data.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=drawn))
    if series:
        source = item(SeriesInstanceUID=pydicom.dcmread(series[0]).SeriesInstanceUID)
        study = item(RTReferencedStudySequence=[item(RTReferencedSeriesSequence=[source])])
        data.ReferencedFrameOfReferenceSequence = [study]
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def write_slicer(path, volume, *segments):
    """Each segment has a name, a layer and a value. Old files give no layer or value."""
    fields = {}
    for number, (name, *place) in enumerate(segments):
        keys = (f"Segment{number}_{key}" for key in ("Name", "Layer", "LabelValue"))
        fields |= dict(zip(keys, (name, *place), strict=False))
    return write_itk(path, volume, **fields)
