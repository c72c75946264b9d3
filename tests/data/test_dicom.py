"""DICOM as scanners and annotation tools write it."""

import io
from unittest.mock import patch

import gdcm
import highdicom
import numpy as np
import pydicom
import pytest
from conftest import (
    examined,
    loaded,
    predict,
    read_image,
    ring,
    run_in_process,
    save,
    write_dicom,
    write_pairs,
)
from phantoms import item
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from capsbench import InputError
from capsbench.data.formats import dicom_seg_writer
from capsbench.data.formats.decoders import read_spacing
from capsbench.data.reading import read_scan
from capsbench.data.scan import ScanFiles

RAMP = np.arange(256, dtype="u1").reshape(16, 16)


def dicom(path, pixels, photometric="MONOCHROME2", bits=8, syntax=None, **fields):
    path.parent.mkdir(exist_ok=True)
    file = pydicom.dcmread(write_dicom(path, pixels, photometric, bits=bits))
    file.update(fields)
    if syntax:
        file = item(**{element.keyword: element.value for element in file})
        file.ensure_file_meta()
        file.file_meta.TransferSyntaxUID, file["PixelData"].VR = syntax, "OB"
    pydicom.dcmwrite(path, file, enforce_file_format=True)
    return path


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "deflated"])
def test_compressed_frames_equal_plain_ones(tmp_path, syntax):
    frames = np.stack([ring(seed)[0] for seed in range(3)])
    path = dicom(tmp_path / "a.dcm", frames, syntax=uid.DeflatedExplicitVRLittleEndian)
    if syntax != "deflated":
        reader, change = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax()
        reader.SetFileName(str(dicom(tmp_path / "plain.dcm", frames)))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        (writer := gdcm.ImageWriter()).SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write() and pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal([np.rint(255 * read_image(path, n)) for n in range(3)], frames)


@pytest.mark.parametrize(
    ("table", "depth", "is_little"),
    [
        ((np.arange(256) << 8).astype(">u2"), 16, False),
        ((np.arange(256) * 257).astype("<u2"), 16, True),
        (np.arange(256).astype("<u2"), 16, True),
        (np.arange(256).astype(">u2"), 8, False),
        (np.arange(256).astype("u1"), 8, True),
        (np.arange(256).astype("u1").view("<u2").astype(">u2"), 8, False),
    ],
)
def test_a_palette_gives_its_picture(tmp_path, table, depth, is_little):
    fields = {}
    for colour in ("Red", "Green", "Blue"):
        fields[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, depth]
        fields[f"{colour}PaletteColorLookupTableData"] = table.tobytes()
    syntax = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
    path = dicom(tmp_path / "a.dcm", RAMP, "PALETTE COLOR", syntax=syntax, **fields)
    assert np.array_equal(np.rint(255 * read_scan(ScanFiles((path,))).pixels), [RAMP])


def test_lossy_jpeg_keeps_pillows_pixels_beside_other_decoders(tmp_path):
    colours = np.dstack([ring(seed)[0] for seed in range(3)])
    Image.fromarray(colours).save(jpeg := io.BytesIO(), "JPEG", subsampling=1)
    file = pydicom.dcmread(path := dicom(tmp_path / "a.dcm", colours, "RGB"))
    file.PhotometricInterpretation, file.PixelData = "YBR_FULL_422", encapsulate([jpeg.getvalue()])
    file.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    file.save_as(path)
    wanted = pydicom.pixels.pixel_array(path, decoding_plugin="pillow")
    found = np.rint(255 * read_scan(ScanFiles((path,))).pixels)
    assert np.array_equal(found, np.moveaxis(wanted, 2, 0))


def test_a_dataset_of_blank_frames_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"every frame.* is blank"):
        examined(write_pairs(tmp_path, image=np.zeros_like))


@pytest.mark.parametrize(("bits", "slope"), [(12, 1), (13, 1), (16, 0.5)])
@pytest.mark.parametrize("is_enhanced", [False, True])
def test_equal_hounsfield_units_give_equal_grey_levels(tmp_path, bits, slope, is_enhanced):
    units = 12 * RAMP.astype("f4") - 1024
    fields = {"RescaleSlope": slope, "RescaleIntercept": -1024}
    if is_enhanced:
        group = item(PixelValueTransformationSequence=[item(**fields)])
        fields = {"SharedFunctionalGroupsSequence": [group]}
    stored = ((units + 1024) / slope).astype("u2")
    path = dicom(tmp_path / "a.dcm", stored, bits=bits, Modality="CT", **fields)
    assert np.array_equal(read_image(path), units)


def test_the_detectors_spacing_and_the_pixels_shape_count(tmp_path):
    assert read_spacing(dicom(tmp_path / "a.dcm", RAMP, ImagerPixelSpacing=[0.2, 0.3])) == (
        0.2,
        0.3,
    )
    both = dicom(tmp_path / "b.dcm", RAMP, ImagerPixelSpacing=[2, 2], PixelSpacing=[1, 1])
    assert read_spacing(both) == (1, 1)
    dicom(tmp_path / "c.dcm", RAMP, PixelAspectRatio=[2, 1])
    save(tmp_path / "m.png", RAMP > 127)
    (tmp_path / "manifest.csv").write_text("image,mask,patient\nc.dcm,m.png,a")
    assert examined(tmp_path).cases[0].geometry.aspect == 2
    (tmp_path / "dataset.yaml").write_text("spacing_mm: 0.1")
    assert examined(tmp_path).cases[0].geometry.spacing == (0.2, 0.1)


def segmentation(path, labels, planes):
    """`planes` holds each one's segment number, image, frame number and region."""
    groups = [
        item(
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
            DerivationImageSequence=[
                item(
                    SourceImageSequence=[
                        item(
                            ReferencedSOPInstanceUID=pydicom.dcmread(image).SOPInstanceUID,
                            ReferencedFrameNumber=frame,
                        )
                    ]
                )
            ],
        )
        for number, image, frame, _ in planes
    ]
    bits = np.stack([plane[3] for plane in planes])
    dicom(
        path,
        bits.astype("u1"),
        SegmentSequence=[item(SegmentNumber=n, SegmentLabel=t) for n, t in enumerate(labels, 1)],
        PerFrameFunctionalGroupsSequence=groups,
        PixelData=np.packbits(bits, bitorder="little").tobytes(),
        **{"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0},
    )


def test_each_segment_lands_on_its_frames_and_is_known_by_its_label(tmp_path):
    images, masks = map(np.stack, zip(*map(ring, range(8)), strict=True))
    first, second = dicom(tmp_path / "a.dcm", images[:4]), dicom(tmp_path / "b.dcm", images[4:])
    planes = [(n, first, frame + 1, masks[frame] == n) for n in (1, 2) for frame in (1, 2)]
    segmentation(tmp_path / "x.dcm", ["core", "rim"], planes)
    segmentation(tmp_path / "y.dcm", ["rim"], [(1, second, 4, masks[7] == 2)])
    dataset, wanted = examined(tmp_path), np.zeros_like(masks)
    wanted[1:3], wanted[7] = masks[1:3], 2 * (masks[7] == 2)
    assert dataset.classes == ("core", "rim")
    assert np.array_equal([loaded(case)[1] for case in dataset.cases], wanted)

    (tmp_path / "manifest.csv").write_text("image,mask,patient\na.dcm,y.dcm,a\n")
    with pytest.raises(InputError, match=r"y.dcm: was drawn on a different image"):
        examined(tmp_path)
    segmentation(tmp_path / "y.dcm", "ab", [(n, first, 1, masks[0] >= n) for n in (1, 2)])
    with pytest.raises(InputError, match="the classes b, a overlap"):
        examined(tmp_path)


def test_one_segmentation_serves_a_series_of_single_slices(tmp_path):
    images, masks = zip(*map(ring, range(3)), strict=True)
    paths = [
        dicom(tmp_path / f"ct/{n}.dcm", image, SeriesInstanceUID="1.2")
        for n, image in enumerate(images)
    ]
    segmentation(
        tmp_path / "seg/1.dcm", ["core"], [(1, paths[n], 1, masks[n] == 1) for n in (0, 2)]
    )
    file = pydicom.dcmread(tmp_path / "seg/1.dcm")
    file.ReferencedSeriesSequence = [item(SeriesInstanceUID="1.2")]
    file.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence = [
        item(ImagePositionPatient=[0, 0, 1])
    ]
    file.save_as(tmp_path / "seg/1.dcm")
    (tmp_path / "dataset.yaml").write_text("undrawn: background")
    found = [loaded(case)[1] for case in examined(tmp_path).cases]
    assert np.array_equal(found, [masks[0] == 1, 0 * masks[1], masks[2] == 1])


@pytest.mark.parametrize("is_compressed", [False, True])
def test_an_enhanced_file_is_parsed_once_for_all_its_frames(tmp_path, is_compressed):
    group = item(PixelMeasuresSequence=[item(PixelSpacing=[1, 2])])
    frames = np.stack([RAMP + np.uint8(n) for n in range(40)])
    path = dicom(tmp_path / "a.dcm", frames, PerFrameFunctionalGroupsSequence=[group] * 40)
    if is_compressed:
        (file := pydicom.dcmread(path)).compress(uid.RLELossless)
        parts = generate_frames(file.PixelData, number_of_frames=40)
        file.PixelData = encapsulate(list(parts), has_bot=False)
        file.save_as(path)
    with (
        patch("pydicom.dcmread", wraps=pydicom.dcmread) as parse,
        patch("capsbench.data.formats.dicom.generate_frames", wraps=generate_frames) as split,
    ):
        for number, frame in enumerate(frames):
            assert np.array_equal(np.rint(255 * read_image(path, number)), frame)
            assert read_spacing(path) == (1, 2)
    assert (parse.call_count, split.call_count) == (1, int(is_compressed))


def test_predict_skips_a_segmentation_whatever_its_name(study, tmp_path):
    results = run_in_process(
        study(split="{folds: 2, run_folds: [0]}", train="{steps: 2, size: 16}")
    )
    image, mask = ring(0)
    file = dicom(tmp_path / "scans/a.dcm", image[None])
    segmentation(tmp_path / "scans/b.dcm", ["core"], [(1, file, 1, mask == 1)])
    warnings = predict(results, file.parent, tmp_path / "new")
    assert [path.name for path in tmp_path.glob("new/*.png")] == ["a.png"]
    assert warnings == ["skipped 1 mask(s) among the images: b.dcm"]
    file.unlink()
    with pytest.raises(InputError, match="holds only masks"):
        predict(results, file.parent, tmp_path / "none")


def test_a_films_prediction_is_one_seg_that_refers_to_each_frame(tmp_path):
    images, masks = map(np.stack, zip(*(ring(n, (23, 29)) for n in range(3)), strict=True))
    film = dicom(tmp_path / "film.dcm", images)
    dicom_seg_writer.write(tmp_path / "film", list(masks), film, ["core", "rim"], {})
    seg = highdicom.seg.segread(tmp_path / "film.seg.dcm")
    source = pydicom.dcmread(film).SOPInstanceUID
    found = seg.get_pixels_by_source_frame(source, [1, 2, 3], combine_segments=True)
    assert np.array_equal(found, masks)
    assert np.array_equal([loaded(case)[1] for case in examined(tmp_path).cases], masks)
