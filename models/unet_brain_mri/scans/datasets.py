"""nnU-Net and Medical Segmentation Decathlon data sets, whose dataset.json names their channels and labels."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from .conventions import Identity, Role, identify_body_part, identify_name, is_tumour_label
from .scan import Format
from .sources import LabelValues, Source, read_json, stem

_SPLIT = re.compile(r"(images|labels)((?:Tr|Ts|Val)\w*)")
_CHANNEL = re.compile(r"(.+)_(0\d{3})")


@dataclass(frozen=True)
class DataSet:
    channels: dict[int, str]  # Empty where there is no dataset.json.
    values: LabelValues
    body_part: Identity

    def sources(self, path: Path, format: Format) -> list[Source]:
        """nnU-Net has a file for each channel, and the Decathlon one file with the channels along a fourth axis."""
        split = _SPLIT.fullmatch(path.parent.name)
        place, study = (path.parent.parent, split[2]) if split else (path.parent, "")
        name = stem(path)
        source = Source(format, [path], Identity(), place, (name,), study, folder=path.parent, name=name)
        if path.parent.name.startswith("labels"):
            return [replace(source, identity=Identity(Role.TRUTH, "a label map", "its folder"), values=self.values)]
        if (match := _CHANNEL.fullmatch(name)) and (not self.channels or int(match[2]) in self.channels):
            return [self._channel(replace(source, subject=(match[1],), name=match[1]), int(match[2]))]
        if len(self.channels) <= 1:
            return [self._channel(source, 0)]
        return [self._channel(replace(source, channel=number), number) for number in self.channels]

    def _channel(self, source: Source, number: int) -> Source:
        description = self.channels.get(number, "")
        elsewhere = self.body_part.role is Role.OTHER
        identity = self.body_part if elsewhere else identify_name(description, "dataset.json")
        return replace(source, identity=identity, number=str(number), description=description)


def data_set_of(folder: Path, files: list[Path]) -> DataSet | None:
    """The data set that `folder`, which holds `files`, is part of."""
    numbered = [match for path in files if (match := _CHANNEL.fullmatch(stem(path)))]
    # With only such a number to go by, case_0000 and case_0001 are two patients, and case7_0001 is a channel.
    channels = len(numbered) == len(files) and all(re.search(r"\d", match[1]) for match in numbered)
    split = _SPLIT.fullmatch(folder.name)
    for path in (folder / "dataset.json", folder.parent / "dataset.json"):
        if (split or channels) and path.is_file():
            return _read(path)
    few = channels and max(int(match[2]) for match in numbered) < 10 and any(match[2] == "0000" for match in numbered)
    unnamed = few and all(identify_name(match[1]).role is Role.UNKNOWN for match in numbered)
    if split or (unnamed and files[0].name.lower().endswith((".nii", ".nii.gz", ".nrrd", ".mha"))):
        return DataSet({}, LabelValues(), Identity())
    return None


def labels_folder(folder: Path) -> Path | None:
    split = _SPLIT.fullmatch(folder.name)
    return folder.with_name(f"labels{split[2]}") if split and split[1] == "images" else None


def _read(path: Path) -> DataSet:
    fields = read_json(path)
    try:
        # nnU-Net 2 calls them channel_names; its first version and the Decathlon, modality.
        names = fields.get("channel_names") or fields["modality"]
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        channels = {int(number): str(name) for number, name in numbered}
        values = _label_values(fields.get("labels", {}))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise InputError(
            f'{path} must name its channels and labels, as in {{"channel_names": {{"0": "FLAIR"}}, '
            '"labels": {"background": 0, "tumour": 1}}.'
        ) from None
    title = f"{path.parent.name} {fields.get('name', '')} {fields.get('description', '')}"
    return DataSet(channels, values, identify_body_part(title, "dataset.json"))


def _label_values(labels: dict[str, Any]) -> LabelValues:
    """nnU-Net 2 maps a name to a value or to several. The Decathlon maps a value to a name."""
    tumour, other, unlabelled = set[int](), set[int](), None
    for key, value in labels.items():
        name, numbers = (value, key) if key.isdigit() and isinstance(value, str) else (key, value)
        if name == "ignore":
            unlabelled = int(numbers)
        else:
            group = tumour if is_tumour_label(name) else other
            group.update(map(int, numbers if isinstance(numbers, list) else [numbers]))
    return LabelValues(frozenset(other - tumour - {0}), unlabelled)
