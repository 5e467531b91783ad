"""`ttport segment`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, format_filename

from ..common.errors import InputError
from ..common.settings import Settings
from . import options

_CHOICE = "a file or folder, or a DICOM series' number or description."


@options.with_settings
def command(
    settings: Settings,
    inputs: Annotated[
        list[Path] | None,
        Argument(help="Slices, NIfTI files, DICOM, or folders of them. Default: a phantom.", readable=False),
    ] = None,
    flair: Annotated[str | None, Option("--flair", "--series", help=f"The FLAIR: {_CHOICE}")] = None,
    pre: Annotated[str | None, Option(help=f"The pre-contrast T1: {_CHOICE}")] = None,
    post: Annotated[str | None, Option(help=f"The post-contrast T1: {_CHOICE}")] = None,
    weights: Annotated[
        str | None, Option(help="A .pt or .safetensors file, or 'official' for the authors'. Default: the bundled one.")
    ] = None,
    post_process: Annotated[
        bool, Option(help="Smooth a volume along its stack, and drop small and unsure lesions.")
    ] = True,
    size: options.Size = None,
    batch: options.Batch = 1,
    out: options.Out = Path("out/segment"),
) -> None:
    """Segment lower-grade glioma in brain MRI with the UNet. Not for clinical use."""

    from ..unet_brain_mri.reference import SIZE
    from ..unet_brain_mri.scans.cases import Sequences
    from ..unet_brain_mri.segment import segment

    chosen = Sequences(*(_choice(text, bool(inputs)) for text in (flair, pre, post)))
    summary = segment(inputs or [], chosen, weights, options.parse_size(size, SIZE), batch, settings, out, post_process)
    for case in summary.cases:
        volume = f"{case.tumour_voxels} voxels" if case.tumour_ml is None else f"{case.tumour_ml:.1f} ml"
        score = "" if case.dice is None else f", Dice {case.dice:.3f}"
        print(f"{format_filename(case.name)}: slices {case.slices}, sequences {case.sequences}, tumour {volume}{score}")
        if case.dropped:
            voxels = sum(lesion.voxels for lesion in case.dropped)
            print(f"  Small, thin or unsure lesions dropped: {len(case.dropped)}, of {voxels} voxels in all")
    if any(case.dropped for case in summary.cases):
        print("summary.json lists the dropped lesions, and --no-post-process keeps them.")
    if summary.mean_dice is not None:
        print(f"Mean Dice: {summary.mean_dice:.3f}")
    if summary.cases:
        checked = "" if summary.logit_pcc is None else f" Logit PCC against float32: {summary.logit_pcc:.5f}."
        print(f"Backend: {summary.backend}. Weights: {summary.weights}.{checked}")
        print(f"Written to {out}. Look at {format_filename(summary.cases[0].overlay)}")
    if summary.errors:
        raise Exit(InputError.exit_code)


def _choice(text: str | None, has_inputs: bool) -> Path | str | None:
    """A path if there is one of that name, but beside an input a bare number is always a series."""
    return Path(text) if text and Path(text).exists() and not (has_inputs and text.isdigit()) else text
