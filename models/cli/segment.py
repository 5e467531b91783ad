"""`ttport segment`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, format_filename

from ..common.errors import InputError
from ..common.settings import Settings
from . import options

if TYPE_CHECKING:
    from ..unet_brain_mri.cohort import Cohort
    from ..unet_brain_mri.results.summary import CaseSummary, Summary

THRESHOLD = 0.5
_CHOICE = "a file or folder, or the number or description of a DICOM series or a data set's channel."

# `eval` and `train` take these too.
Flair = Annotated[str | None, Option("--flair", "--series", help=f"The FLAIR, whatever it seems to be: {_CHOICE}")]
Pre = Annotated[str | None, Option(help=f"The pre-contrast T1: {_CHOICE}")]
Post = Annotated[str | None, Option(help=f"The post-contrast T1: {_CHOICE}")]
Truth = Annotated[Path | None, Option(help="MRI ground truth: a label map, or a folder of them named like the cases.")]


@options.with_settings
def command(
    settings: Settings,
    inputs: Annotated[
        list[Path] | None,
        Argument(help="Slices, NIfTI, NRRD, MHA, DICOM, or folders of them. Default: a phantom.", readable=False),
    ] = None,
    flair: Flair = None,
    pre: Pre = None,
    post: Post = None,
    truth: Truth = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print how the inputs are understood, and stop.")] = False,
    weights: Annotated[
        str | None, Option(help="A .pt or .safetensors file, or 'official' for the authors'. Default: the bundled one.")
    ] = None,
    threshold: Annotated[float, Option(help="Mark the voxels whose probability of tumour is above this.")] = THRESHOLD,
    post_process: Annotated[
        bool, Option(help="Smooth a volume along its stack, and drop small and unsure lesions.")
    ] = True,
    probabilities: Annotated[bool, Option("--probabilities", help="Also write probability maps.")] = False,
    seg: Annotated[bool, Option(help="Write DICOM SEG for DICOM input. It holds the patient's name and ID.")] = True,
    size: options.Size = None,
    batch: options.Batch = 1,
    out: options.Out = Path("out/segment"),
) -> None:
    """Segment lower-grade glioma in brain MRI with the UNet. Not for clinical use."""
    from ..unet_brain_mri.cohort import Cohort
    from ..unet_brain_mri.scans.grouping import Choices

    cohort = Cohort(*Choices.parse(inputs or [], flair, pre, post, truth))
    if dry_run:
        _print_inputs(cohort)
    else:
        from ..unet_brain_mri.reference import SIZE
        from ..unet_brain_mri.results.segmentation import Masking
        from ..unet_brain_mri.segment import Job, segment

        masking = Masking(threshold, post_process)
        job = Job(weights, options.parse_size(size, SIZE), batch, masking, probabilities, seg, out)
        if not cohort.inputs:
            print("No input given: segmenting a generated phantom, not a real scan.")
        _print_summary(segment(cohort, job, settings, _print_case), out)
    if cohort.errors:
        raise Exit(InputError.exit_code)


def _print_inputs(cohort: "Cohort") -> None:
    if not cohort.inputs:
        raise InputError("--dry-run needs an input to look at.")
    cases = 0
    for scan in cohort.scans():
        shape = "x".join(map(str, scan.upright(scan.flair).shape))
        spacing = " of " + "x".join(f"{side:.3g}" for side in scan.spacing()) + " mm" if scan.voxel_ml else ""
        print(f"{format_filename(scan.name)}: {shape} voxels{spacing}, sequences {scan.sequences}")
        for role, source in scan.sources.items():
            print(format_filename(f"  {role}: {source}"))
        for warning in scan.warnings:
            print(format_filename(f"  warning: {warning}"))
        cases += 1
    print(f"Cases: {cases}. Bad inputs: {len(cohort.errors)}. Nothing was segmented or written.")


def _print_case(case: "CaseSummary") -> None:
    from ..unet_brain_mri.cohort import say

    volume = f"{case.tumour_voxels} voxels" if case.tumour_ml is None else f"{case.tumour_ml:.1f} ml"
    score = "" if case.dice is None else f", Dice {case.dice:.3f}"
    print(f"{format_filename(case.name)}: slices {case.slices}, sequences {case.sequences}, tumour {volume}{score}")
    if len(case.sources) > 1:
        print(format_filename("  " + "; ".join(f"{role}: {source}" for role, source in case.sources.items())))
    if case.dropped:
        voxels = sum(lesion.voxels for lesion in case.dropped)
        print(f"  Small, thin or unsure lesions dropped: {len(case.dropped)}, of {voxels} voxels in all")
    for warning in case.warnings:
        say(f"{case.name}: warning: {warning}")


def _print_summary(summary: "Summary", out: Path) -> None:
    if any(case.dropped for case in summary.cases):
        print("summary.json lists the dropped lesions, and --no-post-process keeps them.")
    if summary.mean_dice is not None:
        print(f"Mean Dice: {summary.mean_dice:.3f}")
    if summary.cases:
        checked = "" if summary.logit_pcc is None else f" Logit PCC against float32: {summary.logit_pcc:.5f}."
        print(f"Backend: {summary.backend}. Weights: {summary.weights}.{checked}")
        print(format_filename(f"Written to {out}. Open {out / 'index.html'}, or look at {summary.cases[0].overlay}"))
