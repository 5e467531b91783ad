import json

import numpy as np
import pytest
import torch
from ttport.common.errors import InputError
from ttport.unet_brain_mri import training
from ttport.unet_brain_mri.augment import augment
from ttport.unet_brain_mri.checkpoint import load_unet
from ttport.unet_brain_mri.muon import orthogonalised
from ttport.unet_brain_mri.scores import dice
from ttport.unet_brain_mri.training import RESERVED, Recipe, split_patients, train


@pytest.fixture
def dataset(save, slices, tmp_path):
    small = slices[:, ::4, ::4]
    for patient in ("a", "b", "c"):
        folder = save.images(small, tmp_path / "data" / patient)
        save.images((small[..., 1] > 150).astype(np.uint8), folder, "s_{}_mask.png")
    return tmp_path / "data"


def test_the_authors_patients_are_never_opened(dataset):
    for patient in RESERVED:
        (dataset / f"TCGA_{patient}_2000").mkdir()
        (dataset / f"TCGA_{patient}_2000" / "s_1.tif").write_text("reading this would fail")
    trained, held_out = split_patients(dataset, held_out=1, seed=0)
    assert len(held_out) == 1 and sorted(scan.name for scan in trained + held_out) == ["a", "b", "c"]


def test_a_slice_without_a_mask_is_refused(dataset):
    (dataset / "b" / "s_10_mask.png").unlink()
    with pytest.raises(InputError, match="needs a _mask file"):
        split_patients(dataset, held_out=1, seed=0)


def test_an_interrupted_run_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # A GPU's sums are not repeatable.
    recipe = Recipe(steps=2, batch=2, held_out=1, rounds=2, size=(32, 32), seed=0)
    train(dataset, recipe, tmp_path / "whole")
    step, steps = training._Trainer.step, []

    def interrupted_once(self, number, *batch):
        steps.append(number)
        if steps == [0, 1]:
            raise KeyboardInterrupt
        return step(self, number, *batch)

    monkeypatch.setattr(training._Trainer, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, recipe, tmp_path / "parts")
    train(dataset, recipe, tmp_path / "parts")
    whole, parts = (load_unet(str(tmp_path / run / "unet.safetensors")) for run in ("whole", "parts"))
    assert steps == [0, 1, 1] and json.loads((tmp_path / "parts" / "report.json").read_text())["step"] == 2
    torch.testing.assert_close(parts.state_dict(), whole.state_dict(), rtol=0, atol=0)
    with pytest.raises(InputError, match="other steps"):
        train(dataset, Recipe(3, 2, 1, 2, (32, 32), 0), tmp_path / "parts")


def test_augmentation_moves_masks_with_their_images():
    torch.manual_seed(0)
    masks = torch.zeros(16, 1, 64, 64)
    masks[..., 20:30, 34:46] = 1
    images, moved = augment((0.5 + 4 * masks).expand(-1, 3, -1, -1), masks)
    bright = images[:, 1:2] > images[:, 1:2].amax(dim=(2, 3), keepdim=True) / 2
    assert dice(bright.numpy(), (moved > 0.5).numpy()) > 0.9 > dice(bright.numpy(), masks.numpy())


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
    trainer = training._Trainer(Recipe(1, 1, 1, 1, (32, 32), 0), torch.device("cpu"))
    trainer._average.module.decoder4.dec4norm1.running_var.fill_(1e6)
    assert trainer.checkpoint()["decoder4.dec4norm1.running_var"].eq(1e6).all()
