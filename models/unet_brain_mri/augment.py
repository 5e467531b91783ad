"""Random changes to a training batch, on the batch's own device."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample, interpolate, max_pool2d

PASTE_SHARE = 0.25


def augment(images: Tensor, masks: Tensor, crop: int | None = None) -> tuple[Tensor, Tensor]:
    """`images` [N, 3, H, W] are standardised and `masks` [N, 1, H, W] are in 0..1; so are the results.

    With `crop`, the results are squares of that side, or whole slices if those are smaller.
    """
    background = images.amin(dim=(2, 3), keepdim=True)
    tissue, masks = _warp(_drop_sequences(images - background), masks, crop)
    tissue, masks = _paste_tumours(tissue, masks)
    tissue = _change_contrast(tissue, masks)
    return tissue + background + _uniform(images, -0.15, 0.15), masks


def _uniform(batch: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return torch.rand(len(batch), channels, 1, 1, device=batch.device) * (high - low) + low


def _sometimes(batch: Tensor, share: float, channels: int = 1) -> Tensor:
    return _uniform(batch, 0, 1, channels) < share


def _smooth_noise(batch: Tensor, channels: int, knots: int) -> Tensor:
    noise = torch.randn(len(batch), channels, knots, knots, device=batch.device)
    return interpolate(noise, batch.shape[2:], mode="bicubic", align_corners=True)


def _blur(images: Tensor, width: int) -> Tensor:
    return avg_pool2d(images, width, stride=1, padding=width // 2)


def _dilate(images: Tensor, width: int) -> Tensor:
    rows = max_pool2d(images, (1, width), stride=1, padding=(0, width // 2))
    return max_pool2d(rows, (width, 1), stride=1, padding=(width // 2, 0))


def _drop_sequences(tissue: Tensor) -> Tensor:
    return torch.where(_sometimes(tissue, 0.1, channels=3), tissue[:, 1:2], tissue)


def _warp(tissue: Tensor, masks: Tensor, crop: int | None) -> tuple[Tensor, Tensor]:
    """Mirror, turn, scale, shift and bend. A few turn all the way, as slices saved without their orientation do."""
    angle = _uniform(tissue, -1, 1) * torch.where(_sometimes(tissue, 0.15), math.pi, 0.4)
    tall = _uniform(tissue, -0.22, 0.22).exp()
    wide = tall * _uniform(tissue, -0.12, 0.12).exp() * torch.where(_sometimes(tissue, 0.5), -1, 1)
    right, down = _uniform(tissue, -0.12, 0.12), _uniform(tissue, -0.12, 0.12)
    matrix = torch.cat(
        [wide * angle.cos(), -wide * angle.sin(), right, tall * angle.sin(), tall * angle.cos(), down], 1
    )
    bend = _smooth_noise(tissue, 2, knots=7) * _uniform(tissue, 0, 0.035)
    grid = affine_grid(matrix.view(-1, 2, 3), list(tissue.shape), align_corners=False) + bend.permute(0, 2, 3, 1)
    if crop:
        grid = _crop(grid, tissue, masks, crop)
    warped = grid_sample(torch.cat([tissue, masks], dim=1), grid, align_corners=False)
    return warped[:, :3], warped[:, 3:]


def _crop(grid: Tensor, tissue: Tensor, masks: Tensor, side: int) -> Tensor:
    """A window of each sampling grid, near a random pixel of the tumour, or else of the head's bright parts."""
    interest = grid_sample(masks + 1e-4 * tissue[:, 1:2] ** 2, grid[:, ::4, ::4], align_corners=False)[:, 0]
    picked = torch.multinomial(interest.flatten(1) + 1e-9, 1)[:, 0]
    centres = 4 * torch.stack(torch.unravel_index(picked, interest.shape[1:]), dim=1).cpu()
    corners = (centres - side * (0.2 + 0.6 * torch.rand(centres.shape))).long()
    inside = corners.minimum(torch.tensor(grid.shape[1:3]) - side).clamp(min=0).tolist()
    return torch.stack([one[y : y + side, x : x + side] for one, (y, x) in zip(grid, inside, strict=True)])


def _paste_tumours(tissue: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Give some slices their neighbour's tumour, if it lands well inside the head: ninety tumours are few."""
    donor, tumour = tissue.roll(1, dims=0), masks.roll(1, dims=0)
    head = _blur((tissue[:, 1:2] > 0.2).float(), 9) > 0.3
    outside = _dilate((~head).float(), 21)
    fits = (tumour * outside).sum((2, 3), keepdim=True) < 0.03 * tumour.sum((2, 3), keepdim=True)
    blend = _blur(_dilate(tumour, 9), 7) * (fits & _sometimes(tissue, 2 * PASTE_SHARE))
    return tissue.lerp(donor, blend), masks.lerp(tumour, blend)


def _change_contrast(tissue: Tensor, masks: Tensor) -> Tensor:
    """Other tumours, scanners and coils: lesion brightness, gamma, gain, a bias field, sharpness and noise."""
    tissue = tissue * (1 + _blur(masks, 7) * _uniform(tissue, -0.15, 0.12, channels=3))
    # Blending can round to just under zero, whose power would be NaN.
    tissue = 2 * (tissue.relu() / 2).pow(_uniform(tissue, -0.35, 0.35, channels=3).exp())
    bias = _smooth_noise(tissue, 3, knots=4) * _uniform(tissue, 0, 0.12)
    tissue = tissue * (bias + _uniform(tissue, -0.2, 0.2, channels=3)).exp()
    tissue = tissue.lerp(_blur(tissue, 3), _uniform(tissue, -1, 1) * _sometimes(tissue, 0.5))
    return tissue + torch.randn_like(tissue) * _uniform(tissue, -0.15, 0.15).relu() * (tissue > 0.05)
