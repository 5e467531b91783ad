"""Random changes to a training batch, on the batch's own device and without waiting for the host."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample, interpolate, max_pool2d

PASTE_SHARE = 0.5  # Of the slices whose neighbour in the batch has a tumour that fits.


def augment(images: Tensor, masks: Tensor, crop: int | None = None) -> tuple[Tensor, Tensor]:
    """`images` [N, 3, H, W] are standardised and `masks` [N, 1, H, W] are in 0..1; so are the results.

    With `crop`, the results are squares of that side, or whole slices if those are smaller.
    """
    background = images.amin(dim=(2, 3), keepdim=True)
    tissue, masks = _warp(images - background, masks, crop)
    tissue, masks = _paste_tumours(tissue, masks)
    tissue = _change_sharpness(_change_contrast(tissue, masks))
    changed = tissue + background + _uniform(images, -0.15, 0.15)
    # FLAIR stands in for a missing sequence exactly, noise and all.
    missing = (images == images[:, 1:2]).all(dim=(2, 3), keepdim=True) | _sometimes(images, 0.08, channels=3)
    return torch.where(missing, changed[:, 1:2], changed), masks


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


def _warp(tissue: Tensor, masks: Tensor, crop: int | None) -> tuple[Tensor, Tensor]:
    """Mirror, turn, scale, shift and bend. A few turn all the way, as slices saved without their orientation do."""
    angle = _uniform(tissue, -1, 1) * torch.where(_sometimes(tissue, 0.15), math.pi, 0.4)
    tall = (_uniform(tissue, -0.25, 0.25) + _uniform(tissue, 0, 0.7) * _sometimes(tissue, 0.08)).exp()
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
    picked = ((interest + 1e-9) / torch.empty_like(interest).exponential_()).flatten(1).argmax(dim=1)
    for axis, centre in ((1, picked // interest.shape[2]), (2, picked % interest.shape[2])):
        length = min(side, grid.shape[axis])
        start = 4 * centre.view(-1, 1, 1, 1) - (side * _uniform(grid, 0.2, 0.8)).long()
        steps = torch.arange(length, device=grid.device).view(-1, *[1] * (3 - axis))
        grid = grid.take_along_dim(start.clamp(0, grid.shape[axis] - length) + steps, axis)
    return grid


def _paste_tumours(tissue: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Give some slices their neighbour's tumour, if it lands well inside the head: ninety tumours are few."""
    donor, tumour = tissue.roll(1, dims=0), masks.roll(1, dims=0)
    head = _blur((tissue[:, 1:2] > 0.2).float(), 9) > 0.3
    outside = _dilate((~head).float(), 21)
    fits = (tumour * outside).sum((2, 3), keepdim=True) < 0.03 * tumour.sum((2, 3), keepdim=True)
    blend = _blur(_dilate(tumour, 9), 7) * (fits & _sometimes(tissue, PASTE_SHARE))
    # Matched in brightness at its rim, the patch cannot be found by its seam.
    rim = blend * (1 - tumour)
    own, given = ((images * rim).sum((2, 3), keepdim=True) + 1 for images in (tissue, donor))
    return tissue.lerp(donor * (own / given).clamp(0.75, 1.33), blend), masks.lerp(tumour, blend)


def _change_contrast(tissue: Tensor, masks: Tensor) -> Tensor:
    """Other tumours, scanners and coils: lesion brightness, gamma, gain, a bias field and saturation."""
    tissue = tissue * (1 + _blur(masks, 7) * _uniform(tissue, -0.15, 0.12, channels=3))
    # Blending can round to just under zero, whose power would be NaN.
    tissue = 2 * (tissue.relu() / 2).pow(_uniform(tissue, -0.35, 0.35, channels=3).exp())
    bias = _smooth_noise(tissue, 3, knots=4) * _uniform(tissue, 0, 0.12)
    tissue = tissue * (bias + _uniform(tissue, -0.2, 0.2, channels=3)).exp()
    # Preprocessing clips at a percentile, which falls lower in a head with little bright fat.
    return tissue.minimum(tissue.amax(dim=(2, 3), keepdim=True) * _uniform(tissue, 0.75, 1.6))


def _change_sharpness(tissue: Tensor) -> Tensor:
    """Other resolutions: blur or sharpening, smearing as in a resliced sagittal or coronal scan, and noise."""
    tissue = tissue.lerp(_blur(tissue, 3), _uniform(tissue, -1, 1) * _sometimes(tissue, 0.5))
    for window, padding in (((1, 5), (0, 2)), ((5, 1), (2, 0))):
        smeared = avg_pool2d(tissue, window, stride=1, padding=padding)
        tissue = torch.where(_sometimes(tissue, 0.05, channels=3), smeared, tissue)
    return tissue + torch.randn_like(tissue) * _uniform(tissue, -0.15, 0.15).relu() * (tissue > 0.05)
