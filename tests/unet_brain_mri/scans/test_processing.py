import numpy as np
import pytest
import torch
from scipy.ndimage import zoom
from ttport.common.metrics import pcc
from ttport.unet_brain_mri.checkpoint import load_unet
from ttport.unet_brain_mri.results.lesions import plain_mask
from ttport.unet_brain_mri.results.scores import dice
from ttport.unet_brain_mri.samples import sample_input
from ttport.unet_brain_mri.scans.processing import Framing


def test_frames_follow_the_authors_protocol(slices):
    volume = slices / slices.max(axis=(0, 1, 2))
    volume[volume < 0.1] = 0
    _, rows, columns, _ = volume.nonzero()
    volume = volume[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    spare = volume.shape[1] - volume.shape[2]
    volume = np.pad(volume, ((0, 0), (0, 0), (spare // 2, spare - spare // 2), (0, 0)))
    factor = 256 / volume.shape[1]
    # What scikit-image's `resize` comes to, which the authors call.
    volume = zoom(volume, (1, factor, factor, 1), order=1, mode="mirror", grid_mode=True)
    volume = volume.clip(*np.percentile(volume, (10, 99)))
    expected = torch.from_numpy((volume - volume.mean((0, 1, 2))) / volume.std((0, 1, 2)))[1].permute(2, 0, 1)
    frame = Framing(np.moveaxis(slices, -1, 0)).frame(1)
    assert pcc(expected, frame) > 0.995 and (expected - frame).abs().median() < 0.03


@pytest.mark.parametrize(("pixel", "size"), [((1, 1), (256, 256)), ((1, 2), (256, 256)), ((1, 1), (480, 640))])
def test_a_mask_comes_back_where_it_was(pixel, size, slices):
    voxels = np.pad(np.moveaxis(slices, -1, 0), ((0, 0), (0, 0), (40, 3), (0, 90)))
    mask = voxels[1, 0] > 150
    framing = Framing(voxels, pixel, size)
    assert framing.frame(0).shape == (3, *size)
    assert dice(plain_mask(framing.probability(framing.target(mask) - 0.5)), mask) > 0.95


def test_one_hot_voxel_does_not_wipe_out_the_head(slices):
    voxels = slices[None, ..., 1].astype(np.float32)
    clean = Framing(voxels.copy()).frame(0)
    voxels[0, 2, 128, 128] = 30_000
    assert pcc(clean, Framing(voxels).frame(0)) > 0.9


def test_the_sample_is_the_slice_with_most_tumour(save, slices, tmp_path):
    truth = np.zeros_like(slices[..., 0])
    truth[2, :9] = truth[0, :1] = 255
    folder = save.images(truth, save.images(slices, tmp_path), "s_{}_mask.png")
    assert torch.equal(sample_input(folder, (64, 96))[0], Framing(np.moveaxis(slices, -1, 0), size=(64, 96)).frame(2))


def test_a_checkpoint_in_the_authors_format_loads(tmp_path):
    state = load_unet(None).state_dict()
    assert {"encoder1.enc1norm1.bias", "bottleneck.bottleneckconv1.weight", "upconv4.bias", "conv.bias"} < set(state)
    assert state["decoder1.dec1conv1.weight"].shape == (32, 64, 3, 3)
    state["conv.bias"] += 1
    torch.save(state, tmp_path / "unet.pt")
    frame = sample_input(None, (32, 32))
    assert torch.allclose(load_unet(str(tmp_path / "unet.pt"))(frame), load_unet(None)(frame) + 1, atol=1e-4)
