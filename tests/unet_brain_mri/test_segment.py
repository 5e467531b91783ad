import errno
import json
import shutil
import tracemalloc
from itertools import count

import numpy as np
import pytest
import torch
from PIL import Image
from ttport.cli.main import main
from ttport.common.errors import InputError
from ttport.common.settings import Settings
from ttport.common.spot_checks import SpotChecks
from ttport.unet_brain_mri import agreement, evaluate, segmenter
from ttport.unet_brain_mri.cohort import Cohort
from ttport.unet_brain_mri.results.scores import dice
from ttport.unet_brain_mri.results.segmentation import Masking


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def labelled(save, slices, tmp_path):
    """A patient whose ground truth is the brightest part of the lesion."""
    truth = ((slices[..., 1] > 150) & (slices[..., 0] < 100)).astype(np.uint8) * 255
    return save.images(truth, save.images(slices, tmp_path / "in" / "p1"), "s_{}_mask.png")


def test_without_input_the_phantoms_lesion_is_found(run_segment, slices):
    run = run_segment("--size", "256")
    assert run.code == 0 and "phantom" in run.stdout and run.summary["backend"] == "reference"
    assert files(run.out) == [
        ".ttport-segment",
        "cases.csv",
        "index.html",
        "lesions.csv",
        "masks/phantom.png",
        "overlays/phantom.png",
        "summary.json",
    ]
    lesion = (slices[0, ..., 1] > 135) & (slices[0, ..., 0] < 110)
    assert dice(np.asarray(Image.open(run.out / "masks" / "phantom.png")) == 255, lesion) > 0.9


@pytest.mark.slow
def test_the_bundled_weights_segment_a_real_patient(run_segment, shared_data):
    run = run_segment(shared_data / "lgg" / "TCGA_CS_4944_20010208", "--size", "256")
    (case,) = run.summary["cases"]
    assert (case["name"], case["slices"]) == ("TCGA_CS_4944_20010208", 20) and case["dice"] >= 0.85


def test_dice_is_that_of_the_written_masks_and_truth_changes_none(run_segment, labelled, tmp_path):
    run = run_segment(labelled)
    found = np.stack([np.asarray(Image.open(run.out / "masks" / f"s_{n}.png")) > 0 for n in (9, 10, 11)])
    truth = np.stack([np.asarray(Image.open(labelled / f"s_{n}_mask.png")) > 0 for n in (9, 10, 11)])
    assert run.summary["mean_dice"] == pytest.approx(2 * (found & truth).sum() / (found.sum() + truth.sum()))
    assert 0 < run.summary["mean_dice"] < 1
    for path in labelled.glob("*_mask.png"):
        path.unlink()
    bare = run_segment(labelled, "--batch", "2", out=tmp_path / "bare")
    assert bare.summary["cases"][0]["dice"] is None
    assert all((bare.out / "masks" / p.name).read_bytes() == p.read_bytes() for p in (run.out / "masks").iterdir())


def test_outputs_mirror_the_inputs_and_a_second_run_ignores_the_first(run_segment, save, slices, tmp_path):
    for patient, name in (("a", "s_{}.png"), ("b", "s_{}.png"), ("b", "s_{}.tif")):
        save.images(slices[:1], tmp_path / patient, name)
    save.images(slices[:1, ::2], tmp_path / "b", "s_1{}.tif")
    (tmp_path / "a" / "notes.txt").write_text("stray")
    (tmp_path / "a" / "._s_9.png").write_text("stray")
    first, second = (run_segment(tmp_path, "--size", "32") for _ in range(2))
    assert first.code == second.code == 0 and first.summary["cases"] == second.summary["cases"]
    assert files(first.out / "masks") == ["a/s_9.png", "b/s_19.png", "b/s_9.png", "b/s_9.tif.png"]
    assert Image.open(first.out / "masks" / "b" / "s_19.png").size == (256, 128)


def test_a_blank_slice_gets_an_empty_mask_and_is_not_the_check(run_segment, use_device, save, slices, tmp_path):
    use_device(lambda unet, x: torch.ones_like(x[:, :1]))
    folder = tmp_path / "in"
    run = run_segment(save.images(np.zeros_like(slices[:1]), folder / "a"))
    assert (run.code, run.summary["cases"][0]["tumour_voxels"], run.summary["logit_pcc"]) == (0, 0, None)
    assert run_segment(save.images(slices[:1], folder / "b").parent).code == 1


@pytest.mark.parametrize(
    "fault",
    [lambda y: y.roll(3, dims=-1), lambda y: y - 100, lambda y: y + 100, lambda y: y * torch.nan],
    ids=["shifted", "finds nothing", "finds everything", "nan"],
)
def test_a_wrong_device_writes_nothing(fault, run_segment, use_device, labelled):
    use_device(lambda unet, x: fault(unet(x)))
    run = run_segment(labelled / "s_9.png")
    assert run.code == 1 and "slice 1 of s_9" in run.stderr and not run.out.exists()


def test_the_check_reuses_the_pass_with_most_tumour(run_segment, use_device, save, slices, tmp_path):
    passes = []

    def wrong_only_on_tumour(unet, x):
        passes.append(unet(x))
        return passes[-1].roll(3, dims=-1) if len(passes) == 2 else passes[-1]

    use_device(wrong_only_on_tumour)
    run = run_segment(save.images(np.stack([slices[0] * 0, slices[1], slices[2] * 0]), tmp_path / "in"))
    assert run.code == 1 and "slice 2 of in" in run.stderr and len(passes) == 3


@pytest.mark.parametrize("fault", [torch.zeros_like, lambda y: y - 100], ids=["zeros", "finds nothing"])
def test_a_device_that_spares_the_first_frame_is_caught(fault, run_segment, use_device, save, slices, tmp_path):
    frames = count()
    use_device(lambda unet, x: fault(unet(x)) if next(frames) else unet(x))
    run = run_segment(save.images(slices, tmp_path / "in"))
    assert run.code == 1 and "slice 3 of in" in run.stderr and not run.out.exists()


def test_a_device_that_breaks_late_in_a_cohort_is_caught(run_segment, use_device, save, slices, tmp_path, monkeypatch):
    now, frames, check = [0], count(), agreement.check_slice

    def device(unet, x):
        now[0] += 1
        return unet(x).roll(3, dims=-1) if next(frames) >= 10 else unet(x)

    def slow_check(*arguments):
        now[0] += 0.25
        return check(*arguments)

    use_device(device)
    monkeypatch.setattr(agreement, "SpotChecks", lambda: SpotChecks(lambda: now[0]))
    monkeypatch.setattr(agreement, "check_slice", slow_check)
    for number in range(16):
        save.images(slices[:1], tmp_path / "in" / str(number))
    run = run_segment(tmp_path / "in", "--size", "64")
    # The first two checks took half a frame's time. That is 4% of a run that has gone on for 12 frames more.
    assert run.code == 1 and "slice 1 of 12/" in run.stderr and len(files(run.out / "masks")) == 12


def test_noise_on_flat_logits_is_no_fault(run_segment, use_device, save, slices, tmp_path, monkeypatch, seeded):
    monkeypatch.setattr(segmenter, "load_unet", lambda _: lambda x: 0.1 * x[:, :1] - 9)
    use_device(lambda unet, x: unet(x) + 0.1 * torch.randn_like(x[:, :1]))
    run = run_segment(save.images(slices, tmp_path / "in"))
    assert run.code == 0 and run.summary["logit_pcc"] < 0.9 and run.summary["checked"] >= 1


def test_a_masks_folder_of_the_users_is_never_written_to(run_segment, labelled, tmp_path):
    truth = shutil.copytree(labelled, tmp_path / "out" / "masks")
    before = {path: path.read_bytes() for path in truth.iterdir()}
    run = run_segment(labelled)
    assert run.code == 2 and "was not written by ttport segment" in run.stderr
    assert {path: path.read_bytes() for path in truth.iterdir()} == before


def test_an_earlier_result_as_input_is_not_replaced(run_segment):
    run = run_segment(run_segment("--size", "32").out / "overlays" / "phantom.png")
    assert run.code == 2 and "lies where results go" in run.stderr


@pytest.mark.parametrize(("error", "code"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)])
def test_a_fault_leaves_nothing_half_written(error, code, run_segment, monkeypatch):
    def fail(_, path, **__):
        path.write_bytes(b"half")
        raise error

    monkeypatch.setattr(Image.Image, "save", fail)
    run = run_segment("--size", "32")
    assert run.code == code and files(run.out) == [".ttport-segment"]


def test_memory_does_not_grow_with_the_number_of_patients(run_segment, use_device, save, slices, tmp_path, monkeypatch):
    use_device(lambda unet, x: x[:, :1])
    monkeypatch.setattr(agreement, "check_slice", lambda *_: 1.0)
    monkeypatch.setattr(segmenter, "load_unet", lambda _: None)
    held = []

    def note_arrays(_):
        """Only numpy's memory counts: Python's own tables grow in steps that are larger than a case."""
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        held.append(sum(trace.size for trace in arrays.traces))

    monkeypatch.setattr("ttport.cli.segment._print_case", note_arrays)
    for number in range(24):
        save.images(slices, tmp_path / "in" / str(number), "s_{}.tif")
    tracemalloc.start()
    run = run_segment(tmp_path / "in")
    tracemalloc.stop()
    assert len(run.summary["cases"]) == len(held) == 24 and min(held) >= slices.nbytes
    assert max(held) - max(held[:4]) < 6 * slices.nbytes


def test_evaluation_scores_device_and_reference_apart(run_segment, use_device, labelled):
    written = run_segment(labelled).summary["mean_dice"]
    use_device(lambda unet, x: unet(x).roll(3, dims=-1))
    report = evaluate.evaluate(Cohort([labelled.parent]), None, (128, 128), 2, Settings(), Masking())
    assert report["reference_dice"] == pytest.approx(written, abs=1e-3) and report["dice"] < written - 0.02
    assert report["mask_dice"] < 0.95 and report["logit_pcc"] < 0.99
    assert [case["name"] for case in report["cases"]] == ["p1"]


@pytest.mark.parametrize("axes", ["SPL", "RAI"])
def test_post_processing_says_what_it_dropped_and_can_be_turned_off(
    axes, run_segment, marks_bright, head, save, tmp_path
):
    flair, truth = head.flair.copy(), head.tumour
    flair[9:11, 50:53, 40:43] = 2000
    save.nifti(truth, tmp_path / "in" / "x_mask.nii", axes)
    scan = save.nifti(flair, tmp_path / "in" / "x.nii", axes)
    cleaned, plain = run_segment(scan), run_segment(scan, "--no-post-process", out=tmp_path / "plain")
    (case,), (whole,) = cleaned.summary["cases"], plain.summary["cases"]
    (speck,) = case["dropped"]
    assert (speck["reason"], speck["first_slice"], speck["last_slice"]) == ("small", 10, 11)
    assert whole["tumour_voxels"] - case["tumour_voxels"] == speck["voxels"] > 0 and not whole["dropped"]
    assert "lesions dropped: 1" in cleaned.stdout and "dropped" not in plain.stdout and case["dice"] > whole["dice"]
    for run, post_process in ((cleaned, True), (plain, False)):
        report = evaluate.evaluate(Cohort([scan.parent]), None, (128, 128), 1, Settings(), Masking(0.5, post_process))
        assert report["dice"] == run.summary["mean_dice"]
        assert report["post_processed"] == run.summary["post_processed"] == post_process


def test_evaluation_needs_ground_truth(save, slices, tmp_path):
    with pytest.raises(InputError, match="no case with ground truth"):
        evaluate.evaluate(Cohort([save.images(slices, tmp_path)]), None, None, 1, Settings("reference"), Masking())


def test_evaluation_reads_a_data_set_and_goes_on_past_bad_and_unlabelled_cases(
    marks_bright, head, save, tmp_path, capsys
):
    save.json({"channel_names": {"0": "FLAIR"}}, tmp_path / "dataset.json")
    for name in ("imagesTr/a_0000", "imagesTr/b_0000", "imagesTs/c_0000"):
        save.nifti(head.flair, tmp_path / f"{name}.nii")
    (tmp_path / "imagesTr" / "a_0000.nii").write_text("damaged")
    save.nifti(np.roll(head.tumour, 10, axis=1), tmp_path / "labelsTr" / "b.nii")
    with pytest.raises(SystemExit, match="2"):
        main(["eval", "unet", str(tmp_path), "--size", "64", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert [case["name"] for case in report["cases"]] == ["imagesTr/b"] and report["unlabelled"] == ["imagesTs/c"]
    assert (report["dice"], report["hd95_mm"]) == pytest.approx((0.5, 9), abs=0.02) and len(report["errors"]) == 1


def test_a_dry_run_says_how_inputs_were_understood_and_writes_nothing(run_segment, head, save, tmp_path):
    for name, volume in {"a_flair": head.flair, "a_t1": head.pre, "a_t2": head.t2, "a_seg": head.tumour}.items():
        save.nifti(volume, tmp_path / "in" / f"{name}.nii")
    run = run_segment(save.nifti(head.pre, tmp_path / "in" / "b_t1.nii").parent, "--dry-run")
    assert run.stdout.splitlines() == [
        "a_flair: 16x64x64 voxels of 5x0.9x0.9 mm, sequences 3",
        "  FLAIR: a_flair.nii",
        "  pre-contrast T1: a_t1.nii",
        "  ground truth: a_seg.nii",
        "  not used: a_t2.nii (a T2)",
        "Cases: 1. Bad inputs: 1. Nothing was segmented or written.",
    ]
    assert run.code == 2 and "b_t1.nii seems to be a T1" in run.stderr and not run.out.exists()
