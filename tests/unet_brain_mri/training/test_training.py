import json
from pathlib import Path

import numpy as np
import pytest
import torch
from ttport.cli.main import main
from ttport.common.errors import InputError
from ttport.unet_brain_mri.checkpoint import load_unet
from ttport.unet_brain_mri.cohort import Cohort
from ttport.unet_brain_mri.results.scores import dice
from ttport.unet_brain_mri.scans.scan import Scan
from ttport.unet_brain_mri.training.augment import augment
from ttport.unet_brain_mri.training.muon import orthogonalised
from ttport.unet_brain_mri.training.patients import RESERVED, split_patients
from ttport.unet_brain_mri.training.run import train
from ttport.unet_brain_mri.training.sampling import MINING, Slices
from ttport.unet_brain_mri.training.skull import brain_mask
from ttport.unet_brain_mri.training.trainer import Recipe, Trainer
from ttport.unet_brain_mri.training.validation import Validation

CPU = torch.device("cpu")


@pytest.fixture
def dataset(save, slices, tmp_path):
    small = slices[:, ::4, ::4]
    for name in ("a", "b", "c"):
        folder = save.images(small, tmp_path / "data" / name)
        save.images((small[..., 1] > 150).astype(np.uint8), folder, "s_{}_mask.png")
    return tmp_path / "data"


def patient(name, slices, with_tumour):
    """A square head, whose first slices hold a bright tumour of 400 pixels."""
    truth = np.zeros((slices, 64, 64), dtype=np.int8)
    truth[:with_tumour, 20:40, 20:40] = 1
    flair = np.pad(100 + 100 * truth[:, 4:-4, 4:-4].astype(np.uint8), ((0, 0), (4, 4), (4, 4)))
    return Scan(name, flair[None], [Path(name)], truth=truth)


def test_the_authors_patients_are_never_opened(dataset):
    for name in RESERVED:
        (dataset / f"TCGA_{name}_2000").mkdir()
        (dataset / f"TCGA_{name}_2000" / "s_1.tif").write_text("reading this would fail")
    trained, held_out = split_patients(Cohort([dataset]), held_out=1, seed=0)
    assert len(held_out) == 1 and sorted(scan.name for scan in trained + held_out) == ["a", "b", "c"]


def test_a_slice_without_a_mask_is_refused(dataset):
    (dataset / "b" / "s_10_mask.png").unlink()
    with pytest.raises(InputError, match="needs a _mask file"):
        split_patients(Cohort([dataset]), held_out=1, seed=0)


def test_an_interrupted_run_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # A GPU's sums are not repeatable.
    recipe = Recipe(steps=2, batch=2, held_out=1, rounds=2, size=(32, 32), seed=0)
    train(Cohort([dataset]), recipe, tmp_path / "whole")
    step, steps = Trainer.step, []

    def interrupted_once(self, number):
        steps.append(number)
        if steps == [0, 1]:
            raise KeyboardInterrupt
        return step(self, number)

    monkeypatch.setattr(Trainer, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(Cohort([dataset]), recipe, tmp_path / "parts")
    train(Cohort([dataset]), recipe, tmp_path / "parts")
    whole, parts = (load_unet(str(tmp_path / run / "unet.safetensors")) for run in ("whole", "parts"))
    report = json.loads((tmp_path / "parts" / "report.json").read_text())
    assert steps == [0, 1, 1] and report["step"] == 2 and [point["step"] for point in report["curve"]] == [1, 2]
    torch.testing.assert_close(parts.state_dict(), whole.state_dict(), rtol=0, atol=0)
    with pytest.raises(InputError, match="other steps"):
        train(Cohort([dataset]), Recipe(3, 2, 1, 2, (32, 32), 0), tmp_path / "parts")


def test_fine_tuning_starts_from_the_weights_and_scores_before_and_after(save, slices, tmp_path, capsys):
    """Here the tumour is only the lesion's core, which the bundled weights have to learn."""
    core = ((slices[..., 1] > 178) & (slices[..., 0] < 85)).astype(np.uint8)
    save.json({"channel_names": {"0": "FLAIR"}}, tmp_path / "in" / "dataset.json")
    for number in range(3):
        save.nifti(slices[number, None, ..., 1], tmp_path / "in" / "imagesTr" / f"p{number}_0000.nii")
        save.nifti(core[number, None], tmp_path / "in" / "labelsTr" / f"p{number}.nii")
    save.nifti(slices[:1, ..., 1], tmp_path / "in" / "imagesTs" / "p9_0000.nii")
    options = ["--steps", "6", "--rounds", "1", "--batch", "2", "--size", "64", "--out", str(tmp_path / "run")]
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(tmp_path / "in"), "--weights", "bundled", *options])
    report, printed = json.loads((tmp_path / "run" / "report.json").read_text()), capsys.readouterr().out
    before, after = report["before"]["score"], report["score"]
    assert 0.2 < before < after and f"{before:.3f} before, {after:.3f} after" in printed
    assert "Training on 2 patients, choosing on 1" in printed and "1 cases without ground truth" in printed
    tuned = tmp_path / "run" / "unet.safetensors"
    assert 0 < (load_unet(str(tuned)).conv.weight - load_unet(None).conv.weight).abs().max() < 0.01
    with pytest.raises(InputError, match="would replace"):
        train(Cohort([tmp_path / "in"]), Recipe(1, 1, 1, 1, (64, 64), 0), tmp_path / "run", str(tuned))


def test_a_patients_visits_are_held_out_together(save, head, tmp_path):
    for name in (f"sub-{subject}_ses-{visit}" for subject in "abc" for visit in "12"):
        save.nifti(head.flair, tmp_path / f"{name}_FLAIR.nii")
        save.nifti(head.tumour, tmp_path / f"{name}_desc-tumor_mask.nii")
    trained, held_out = split_patients(Cohort([tmp_path]), None, seed=0, fine_tuning=True)
    assert len(trained) == 4 and len(held_out) == 2 and len({scan.name[:5] for scan in held_out}) == 1


def test_augmentation_moves_masks_with_their_images():
    torch.manual_seed(0)
    masks = torch.zeros(16, 1, 64, 64)
    masks[..., 20:30, 34:46] = 1
    images, moved = augment((0.5 + 4 * masks).expand(-1, 3, -1, -1), masks)
    bright = images[:, 1:2] > images[:, 1:2].amax(dim=(2, 3), keepdim=True) / 2
    assert dice(bright.numpy(), (moved > 0.5).numpy()) > 0.9 > dice(bright.numpy(), masks.numpy())


def test_flair_alone_stays_flair_alone_when_augmented():
    torch.manual_seed(0)
    images = torch.rand(32, 3, 32, 32)
    images[:16] = images[:16, 1:2]
    changed, _ = augment(images, torch.zeros(32, 1, 32, 32))
    alone = (changed == changed[:, 1:2]).flatten(1).all(dim=1)
    assert alone[:16].all() and alone[16:].sum() < 3


def test_tumour_free_slices_keep_their_share_and_the_marked_ones_come_more_often():
    torch.manual_seed(0)
    slices = Slices([patient("a", 4, 1), patient("b", 12, 3)], (16, 16), CPU)

    def shares():
        return slices.draw(3000)[2].bincount(minlength=16) / 3000

    before = shares()
    assert [before[0], before[4:7].sum(), before[1:4].sum()] == pytest.approx([1 / 8, 1 / 8, 3 / 8], abs=0.03)
    # All three are marked: one has a tumour of its own, one was given a pasted tumour, and one is a false positive.
    masks = torch.tensor([1.0, 1, 0]).view(3, 1, 1, 1).expand(-1, 1, 16, 16)
    for _ in range(20):
        slices.learn(torch.tensor([0, 1, 2]), torch.ones(3, 1, 16, 16), masks)
    after = shares()
    assert slices.hardness.nonzero().tolist() == [[2]] and after[2] / after[[1, 3]].mean() == pytest.approx(MINING, 0.2)
    assert after[0] + after[4:7].sum() == pytest.approx(1 / 4, abs=0.03)


def test_slices_are_blended_only_within_a_patient():
    torch.manual_seed(0)
    slices = Slices([patient("a", 2, 2), patient("b", 2, 0), patient("c", 2, 1)], (16, 16), CPU)
    _, masks, drawn = slices.draw(600)
    peaks = masks.amax(dim=(1, 2, 3))
    assert peaks[drawn < 2].min() == 1 and peaks[(drawn == 2) | (drawn == 3)].max() == 0
    assert 0 < peaks[drawn == 5].max() <= 0.5 <= peaks[drawn == 4].min() < 1


def test_stripping_takes_the_scalp_and_leaves_the_brain(slices):
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    radius = np.hypot(y / 0.88, x / (0.7 + 0.05 * y))  # The phantom's brain ends at 0.84 and its skull at 0.93.
    brain = brain_mask(slices[..., 1])
    assert brain[:, radius < 0.8].mean() > 0.99 and not brain[:, radius > 0.93].any()
    assert brain_mask(np.zeros((2, 17, 17))).shape == (2, 17, 17)


def test_validation_counts_false_marks_and_small_tumours(network):
    scan = patient("a", 12, 4)
    scan.voxels[0, 8, 50:52, 50:52] = 200  # A speck in one of six tumour-free slices.
    scan.truth[4:6, 20:24, 20:24] = 1  # Two slices of small tumour, of which only the first shows.
    scan.voxels[0, 4, 20:24, 20:24] = 200
    bright = network(lambda self, x: 50 * (self.conv(x) - 2), conv=torch.nn.Conv2d(3, 1, 1, bias=False))
    torch.nn.init.constant_(bright.conv.weight, 1 / 3)
    scores = Validation([scan], (112, 112))(bright)["three_sequences"]
    assert (scores["plain"]["tumour_free_slices_marked"], scores["tumour_free_slices_marked"]) == (1 / 6, 0)
    assert scores["small_tumour_slices_found"] == 0.5 and scores["recall"]["a"] == pytest.approx(1616 / 1632, abs=0.01)


def test_crops_hold_the_tumour_and_grow_to_whole_slices():
    torch.manual_seed(0)
    masks = torch.zeros(8, 1, 128, 128)
    masks[..., 40:52, 70:82] = 1
    images, cropped = augment((0.5 + 4 * masks).expand(-1, 3, -1, -1), masks, crop=32)
    assert images.shape == (8, 3, 32, 32) and (cropped.sum(dim=(1, 2, 3)) > 50).all()
    recipe = Recipe(steps=100, batch=1, held_out=1, rounds=1, size=(256, 256), seed=0, crop=96)
    assert [recipe.window(step) for step in (0, 70, 99)] == [96, 128, None]


def test_muon_evens_out_an_updates_directions():
    torch.manual_seed(0)
    lopsided = torch.randn(16, 144) * torch.logspace(0, -1.5, 16)[:, None]
    values = torch.linalg.svdvals(orthogonalised(lopsided))
    assert values.min() > 0.6 and values.max() < 1.3


def test_a_checkpoint_keeps_variances_past_float16s_range():
    trainer = Trainer(Recipe(1, 1, 1, 1, (32, 32), 0), Slices([patient("a", 2, 1)], (32, 32), CPU), CPU)
    trainer._average.decoder4.dec4norm1.running_var.fill_(1e6)
    assert trainer.checkpoint()["decoder4.dec4norm1.running_var"].eq(1e6).all()
