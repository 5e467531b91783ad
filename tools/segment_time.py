"""The host's time for a 240x240x155 case of four sequences and a label map, with a device that takes none.

    python tools/segment_time.py PATIENT [--cases 200]

PATIENT is a folder of the LGG data set, which is resampled and saved as BraTS is. The device is replaced by a replay of
the float32 network's logits, so everything else runs as it does beside a card, the spot checks too.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
import torch
import ttport
from replaying import now, print_run, replaying
from scipy.ndimage import zoom
from ttport.cli.main import main as command
from ttport.unet_brain_mri.checkpoint import load_unet
from ttport.unet_brain_mri.cohort import Cohort
from ttport.unet_brain_mri.reference import SIZE
from ttport.unet_brain_mri.scans.processing import Framing
from ttport.unet_brain_mri.training.skull import brain_mask

_SHAPE = (155, 240, 240)


def write_case(patient: Path, folder: Path) -> None:
    (scan,) = Cohort([patient]).scans()
    pre, flair, post = scan.voxels * brain_mask(scan.flair)
    volumes = {"t1": pre, "flair": flair, "t1ce": post, "t2": flair, "seg": np.asarray(scan.truth)}
    folder.mkdir()
    for name, volume in volumes.items():
        scale, order = (1, 0) if name == "seg" else (4, 1)
        voxels = zoom(volume.astype(np.int16) * scale, np.divide(_SHAPE, volume.shape), order=order)
        nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([-1, -1, 1, 1])), folder / f"case_{name}.nii.gz")


def run(how: str, cases: int, folder: Path) -> str:
    cohort = folder / f"{how}{cases}"
    for number in range(cases):
        (case := cohort / f"BraTS20_Training_{number:03}").mkdir(parents=True)
        for file in (folder / "case").iterdir():
            (case / file.name.replace("case", case.name)).hardlink_to(file)
    with replaying(torch.load(folder / "logits.pt")) as stamps:
        if how == "Python":
            with ttport.segmenter(backend="emulator") as segment:
                for case in cohort.iterdir():
                    segment(case)
        else:
            with suppress(SystemExit):
                command(["segment", str(cohort), "--backend", "emulator", "--out", str(folder / "out")])
    spent = now().cpu - stamps[_SHAPE[0] - 1].cpu  # since the first case's last slice
    return f"{how}, {cases} cases: {spent / (cases - 1):.2f} s of CPU each"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patient", type=Path)
    parser.add_argument("--cases", type=int, default=200)
    given = parser.parse_args()
    with TemporaryDirectory() as name, torch.no_grad():
        folder, unet = Path(name), load_unet(None)
        write_case(given.patient, folder / "case")
        (scan,) = Cohort([folder / "case"]).scans()
        framing = Framing.of(scan, SIZE)
        torch.save([unet(framing.frame(index)[None]) for index in range(len(framing))], folder / "logits.pt")
        for how, cases in (("Python", 10), ("CLI", 10), ("CLI", given.cases)):
            print_run(run, how, cases, folder)


if __name__ == "__main__":
    main()
