"""A mask as a DICOM Segmentation, which viewers lay over the series that it refers to."""

import io
import warnings
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from ..scans.dicom import read_header
from ..scans.scan import LPS_TO_RAS, Scan
from ..scans.studies import MANUFACTURER

# highdicom copies all that its source says of the patient and study, so it is given only these: what an archive files
# an object by, what refers to the images, and their geometry.
_FILING = ("PatientName", "PatientID", "StudyDate", "StudyTime", "StudyID")
_LEFT_EMPTY = ("PatientBirthDate", "PatientSex", "AccessionNumber")
_REFERENCE = (
    "SpecificCharacterSet",
    "Modality",
    "SOPClassUID",
    "SOPInstanceUID",
    "SeriesInstanceUID",
    "StudyInstanceUID",
    "FrameOfReferenceUID",
    "Rows",
    "Columns",
    "NumberOfFrames",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "SliceThickness",
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
    "LossyImageCompression",
)
_SERIES_NUMBER_OFFSET = 1000


class NoSeg(Exception):
    """Says why a series can have none."""


def dicom_seg(scan: Scan, mask: np.ndarray) -> bytes:
    """The file's content. `mask` is on the scan's grid; slices that the series lacks are left out."""
    if not find_spec("highdicom"):
        raise NoSeg("it needs highdicom. Install it with `pip install highdicom`.")
    if not scan.voxel_ml:
        raise NoSeg("the series does not say where its slices lie.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They quote the header's values.
            _segmentation(scan, mask).save_as(content := io.BytesIO())
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise NoSeg("the series lacks UIDs or positions, or is split over several multi-frame files.") from error
    return content.getvalue()


def _segmentation(scan: Scan, mask: np.ndarray) -> Dataset:
    import highdicom
    from pydicom.sr.codedict import codes

    headers = [read_header(path) for path in scan.pages]
    indices = [index for pages in scan.pages.values() for index in pages]
    # Anonymisers drop these two. The images' own UIDs still tie the frames to their slices.
    stand_ins = {"FrameOfReferenceUID": generate_uid(), "StudyInstanceUID": generate_uid()}
    thickness = float(np.linalg.norm(np.asarray(scan.affine)[:3, 0]))
    sources = [_source(header, stand_ins, thickness) for header in headers]
    geometry: dict[str, Any] = {}
    # A mosaic, or a multi-frame file of the old kind, has one position for all its slices.
    if len(indices) > len(headers) and "PerFrameFunctionalGroupsSequence" not in headers[0]:
        lps, first = LPS_TO_RAS @ np.asarray(scan.affine), sources[0]
        corners = [(lps @ [index, 0, 0, 1])[:3].tolist() for index in indices]
        geometry = {
            "plane_positions": [highdicom.PlanePositionSequence("PATIENT", corner) for corner in corners],
            "pixel_measures": highdicom.PixelMeasuresSequence(first.PixelSpacing, first.SliceThickness),
        }
    release = version("ttport")
    segment = highdicom.seg.SegmentDescription(
        segment_number=1,
        segment_label="Tumour (model-labelled)",
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=codes.SCT.Neoplasm,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "ttport UNet", codes.DCM.ArtificialIntelligence, release
        ),
    )
    return highdicom.seg.Segmentation(
        source_images=sources,
        pixel_array=mask[indices],
        segmentation_type="BINARY",
        segment_descriptions=[segment],
        series_instance_uid=generate_uid(),
        series_number=_SERIES_NUMBER_OFFSET + int(headers[0].get("SeriesNumber") or 0),
        sop_instance_uid=generate_uid(),
        instance_number=1,
        manufacturer=MANUFACTURER,
        manufacturer_model_name="UNet",
        software_versions=release,
        device_serial_number="0",
        series_description="ttport tumour mask, not for clinical use",
        **geometry,
    )


def _source(header: Dataset, stand_ins: dict[str, Any], thickness: float) -> Dataset:
    source = Dataset()
    defaults = dict.fromkeys((*_FILING, *_LEFT_EMPTY), "") | stand_ins | {"SliceThickness": f"{thickness:.6g}"}
    for keyword, value in defaults.items():
        setattr(source, keyword, value)
    for keyword in (*_FILING, *_REFERENCE):
        if header.get(keyword) not in (None, ""):
            source.add(header[keyword])
    return source
