"""What a scan is, going by the words in its name and by its acquisition tags. Every layout and format asks here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any


class Role(Enum):
    FLAIR = "FLAIR"
    PRE = "pre-contrast T1"
    POST = "post-contrast T1"
    TRUTH = "ground truth"
    OTHER = "other"  # Known, and of no use to the network.
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Identity:
    role: Role = Role.UNKNOWN
    what: str = "an unnamed sequence"
    evidence: str = ""  # Completes "going by".


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Matches whole words. A number may touch a word, as in "flair01", unless it would lengthen one, as in "t10"."""
    return re.compile(rf"(?<![a-z])(?:{'|'.join(patterns)})(?![a-z])(?:(?<!\d)|(?!\d))")


_FLAIR = r"(?:t2w?|[23]d|ax|sag|cor)?flair(?:[23]d)?|fla|t2f|dark ?fluid|da fl|fluid attenuated"
_T1 = r"(?:[23]d|ax|sag|cor)?t1(?:w|n|wi)?|mp ?rage|f?spgr|bravo"
_T2 = r"(?:[23]d|ax|sag|cor)?t2(?:w|wi)?"
_NOT_A_DATE = r"(?! (?:op|operative|surgery|treatment|rt|process\w*))"
_BEFORE = rf"t1w?pre|pre(?: ?(?:contrast|gad|gd))?{_NOT_A_DATE}|native|non ?contrast|wo"
_AFTER = rf"post(?: ?(?:contrast|gad|gd))?{_NOT_A_DATE}"
_CONTRAST = rf"{_AFTER}|ce|gd|gad|gado|gadolinium|km|contrast|enhanced|\+ ?c|c ?\+|(?<=t1 )c|(?<=t1w )c"
_T1_WITH_CONTRAST = r"t1w?(?:c|ce|gd|gad|km|post)|(?:c|ce)t1w?"
_SURE_LABEL = r"seg|segm|segs|segmentations?|labels?|label ?map|gold|truth|gt|annotations?|consensus|glistr ?boost"
_LABEL = rf"{_SURE_LABEL}|masks?|dseg|roi"
_TUMOUR = r"tumou?rs?|lesions?|glioma|o?edema|necro\w+|enhancing"
_ANATOMY = r"wm|gm|csf|tissues?|ventricles?|(?:white|gr[ae]y) matter|parenchyma|skull|healthy|cavity|resection"
_CORRECTED = r"manual|manually|corrected"
_COMPUTED = r"auto|automated|pred|predicted|prediction"
_BODY_PARTS = (
    r"knee|[ctl]?spine|lumbar|cervical|prostate|liver|kidney|pancreas|cardiac|heart|atrium|breast|abdomen|pelvis|"
    r"shoulder|hip|ankle|wrist|elbow|foot|chest|thorax|lung|extremity"
)
# Words for how a scan was taken or processed, and for the folders that hold it. None tells one patient from another.
_INCIDENTAL = (
    r"ax|axi|axial|tra|sag|sagittal|cor|coronal|[23]d|t?se|fse|tfe|ffe|fs|irm?|tirm|iso|\d+ ?mm|weighted|n4|bias|reg|"
    r"coreg|registered|resampled|bet|brain|skull ?stripped|stripped|ss|norm|normali[sz]ed|preprocessed|raw|mri?|"
    r"scans?|images?|img|volumes?|nifti|dicom|anat|ground|(?:rater|reader) ?\d+|(?<=images )t[rs]|(?<=labels )t[rs]"
)


@dataclass(frozen=True)
class _Convention:
    role: Role
    what: str
    needs: tuple[str, ...]  # A name must have a word of each.
    unless: str = "(?!)"

    def matches(self, text: str) -> bool:
        return all(_any_of(words).search(text) for words in self.needs) and not _any_of(self.unless).search(text)


# In both tables the first match wins. Initials such as CT come last, since they also begin patients' codes.
_LABELS = (
    _Convention(Role.OTHER, "a brain mask", (r"(?:brain|bet|head) ?mask|mask brain",)),
    _Convention(Role.OTHER, "a label map of anatomy", (r"aseg|aparc|probseg",)),
    _Convention(Role.OTHER, "a label map of anatomy", (_LABEL, _ANATOMY), unless=_TUMOUR),
    _Convention(Role.TRUTH, "a label map", (_LABEL,)),
)
_ANOTHER_BODY_PART = _Convention(Role.OTHER, "a scan of another body part", (_BODY_PARTS,), unless="brain|head")
_SEQUENCES = (
    _ANOTHER_BODY_PART,
    _Convention(Role.OTHER, "a localiser", (r"locali[sz]er|\w*scout|survey",)),
    _Convention(Role.PRE, "a T1", (r"t1w? ?flair",)),  # GE's name for a T1 with an inversion pulse.
    _Convention(Role.FLAIR, "a FLAIR", (_FLAIR,)),
    _Convention(Role.OTHER, "a parameter map or a subtraction", (r"t[12] ?map|subtraction",)),
    _Convention(Role.POST, "a post-contrast T1", (_T1_WITH_CONTRAST,)),
    _Convention(Role.PRE, "a T1", (rf"{_T1}|t1w?pre",)),
    _Convention(Role.OTHER, "a susceptibility scan", (r"swi|swan|t2 ?starw?",)),
    _Convention(Role.OTHER, "a T2", (_T2,)),
    _Convention(Role.OTHER, "a diffusion scan", (r"dwi|dti|adc|diffusion|ep2d diff|(?:fa|md)$",)),
    _Convention(Role.OTHER, "a perfusion or functional scan", (r"asl|dsc|dce|perfusion|r?cb[vf]|bold|fmri|sbref",)),
    _Convention(Role.OTHER, "an angiogram", (r"angio|tof|mra",)),
    _Convention(Role.OTHER, "a field map", (r"field ?map|phase(?:diff)?$|magnitude[12]|epi$",)),
    _Convention(Role.OTHER, "a proton-density scan", (r"pdw|pdt2|pd(?! ?\d)|proton density",)),
    _Convention(Role.OTHER, "a CT", (r"ct(?! ?\d)",)),
    _Convention(Role.OTHER, "a PET scan", (r"pet(?! ?\d)",)),
    _Convention(Role.PRE, "a T1", (rf"(?:{_BEFORE})$",), unless="native|wo"),
    _Convention(Role.POST, "a post-contrast T1", (rf"(?:{_AFTER})$",)),
)
_POST = Identity(Role.POST, "a post-contrast T1")

_MODALITIES = {"CT": "a CT", "PT": "a PET scan", "US": "an ultrasound scan", "NM": "a nuclear medicine scan"}
_NO_AGENT = {"", "none", "no", "n", "0", "n a", "na"}


def spaced(name: str) -> str:
    """`name` as lower-case words with a space between them, however it joins them."""
    text = re.sub(r"[^\w+]+|_+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower()
    text = " ".join(text.split())
    # BraTS 2013 to 2016: VSD.Brain.XX.O.MR_Flair.54512 and VSD.Brain_3more.XX.O.OT.54517, each with its own number.
    if match := re.search(r"vsd brain(?: \dmore)? xx \w+ (.*?)(?: \d+)?$", text):
        return re.sub(r"^ot\b", "truth", match[1])
    # In flair_to_t1 and t1_in_flair_space, the second sequence is only what the first was registered to.
    return _any_of(rf"(?:to|in|on) (?:{_FLAIR}|{_T1_WITH_CONTRAST}|{_T1}|{_T2})(?: space)?").sub("", text).strip()


def identify_name(name: str, evidence: str = "its name") -> Identity:
    return _identify(spaced(name), (*_LABELS, *_SEQUENCES), evidence)


def _identify(text: str, table: tuple[_Convention, ...], evidence: str) -> Identity:
    found = next((convention for convention in table if convention.matches(text)), None)
    if found is None:
        return Identity()
    if found.role is Role.PRE and _any_of(_CONTRAST).search(text) and not _any_of(_BEFORE).search(text):
        return replace(_POST, evidence=evidence)
    return Identity(found.role, found.what, evidence)


def identify_body_part(text: str, evidence: str) -> Identity:
    return _identify(spaced(text), (_ANOTHER_BODY_PART,), evidence)


def identify_tags(tags: Mapping[str, Any], named: Identity, evidence: str) -> Identity:
    """From DICOM attributes by keyword, with times in milliseconds. `named` is what the file's name says."""

    def text(*keywords: str) -> str:
        return " ".join(str(tags.get(keyword) or "") for keyword in keywords).strip()

    modality = text("Modality").upper()
    if modality not in ("", "MR", "MRI", "OT", "SC"):
        return Identity(Role.OTHER, _MODALITIES.get(modality, "no MR image"), evidence)
    if "LOCALIZER" in text("ImageType").upper():
        return Identity(Role.OTHER, "a localiser", evidence)
    # A study of "head and spine" holds series of both, so a series' own part is asked first.
    elsewhere = identify_body_part(text("BodyPartExamined", "BodyPart") or text("StudyDescription"), evidence)
    description = spaced(text("SeriesDescription") or text("ProtocolName"))
    described = _identify(description, _SEQUENCES, evidence)
    timed = _identify_timing(tags, evidence)
    # Scanners call a FLAIR "T2 TIRM", and a T1 with an inversion pulse "FLAIR". The timing tells.
    if (described.what, timed.role) in (("a T2", Role.FLAIR), ("a FLAIR", Role.PRE)):
        described = timed
    weighting = _identify(spaced(text("AcquisitionContrast")), _SEQUENCES, evidence)
    known = (one for one in (elsewhere, named, described, weighting, timed) if one.role is not Role.UNKNOWN)
    found = next(known, Identity())
    agent = spaced(text("ContrastBolusAgent") or text("ContrastBolusIngredient")) not in _NO_AGENT
    # Some scanners note the agent on every series of the study, so a description that says "pre" wins.
    if found.role is Role.PRE and (described.role is Role.POST or (agent and not _any_of(_BEFORE).search(description))):
        return replace(_POST, evidence=evidence)
    return found


def _identify_timing(tags: Mapping[str, Any], evidence: str) -> Identity:
    """Only timings that leave no doubt. Fluid is dark after an inversion of about two seconds."""
    repetition, echo, inversion = (tags.get(key) or 0 for key in ("RepetitionTime", "EchoTime", "InversionTime"))
    if not repetition or not echo:
        return Identity()
    if 1500 <= inversion <= 3500 and echo >= 60:
        return Identity(Role.FLAIR, "a FLAIR", evidence)
    if echo <= 30 and (300 <= inversion < 1500 or (repetition <= 1000 and echo <= 15)):
        return Identity(Role.PRE, "a T1", evidence)
    # Anonymisers drop the inversion time, so a repetition long enough for a FLAIR proves nothing.
    if not inversion and 2000 <= repetition < 7000 and "IR" not in str(tags.get("ScanningSequence")):
        return Identity(Role.OTHER, "a T2" if echo >= 60 else "a proton-density scan", evidence)
    return Identity()


def subject_of(name: str) -> tuple[str, ...]:
    """The words and numbers of a name that say whose scan it is: all but those for what it is."""
    text = spaced(name)
    known = [_LABEL, _T1_WITH_CONTRAST, _FLAIR, _T1, _T2, _TUMOUR, _CORRECTED, _COMPUTED, _INCIDENTAL]
    if found := next((convention for convention in (*_LABELS, *_SEQUENCES) if convention.matches(text)), None):
        known = [*found.needs, *known, *[_BEFORE, _CONTRAST] * (found.role in (Role.PRE, Role.POST))]
    return tuple(re.findall(r"[^\W\d]+|\d+", _any_of(*known).sub(" ", text)))


def label_rank(name: str) -> tuple[int, ...]:
    """Of a patient's label maps, the one that ranks highest is the ground truth."""
    text = spaced(name)
    tumour, corrected, computed, sure, brain = (
        bool(_any_of(words).search(text)) for words in (_TUMOUR, _CORRECTED, _COMPUTED, _SURE_LABEL, "brain seg\\w*")
    )
    return not computed, tumour, not brain, sure, corrected


def may_be_brain_mask(name: str) -> bool:
    """Whether a label map's name leaves open what it marks, as `x_mask` does."""
    _, tumour, not_brain, sure, _ = label_rank(name)
    return not tumour and not (sure and not_brain)


def is_tumour_label(label: str) -> bool:
    """Whether a class of a label map counts as tumour. It does, unless it is named as something else."""
    text = spaced(label)
    return bool(_any_of(_TUMOUR).search(text)) or not _any_of(_ANATOMY, "background|brain$|rc").search(text)


def patient_in(name: str) -> str:
    """The part of a name that is the same for all of a patient's visits, in collections that have several."""
    match = re.match(r"sub-[a-z0-9]+|brats-[a-z]+-\d+(?=-\d+)", name, re.IGNORECASE)
    return match[0] if match else ""


def other_label_values(name: str) -> frozenset[int]:
    """The values in a collection's label maps that are not tumour: BraTS-GLI's 4 is the resection cavity."""
    return frozenset({4} if name.lower().startswith("brats-gli-") else ())
