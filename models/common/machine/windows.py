"""The geometry of convs and pools: slicing, folding and the halo."""

from functools import cache
from typing import NamedTuple

from ..graph.ops import Padding, Pair, Shape, Window
from .placement import parts


class Geometry(NamedTuple):
    """One call of a conv or pool."""

    images: int
    size: Pair  # of the input
    kernel: Pair
    stride: Pair
    padding: Padding
    dilation: Pair

    def span(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def padded(self, axis: int) -> int:
        return self.size[axis] + sum(self.padding[2 * axis : 2 * axis + 2])

    def out(self, axis: int) -> int:
        return (self.padded(axis) - self.span(axis)) // self.stride[axis] + 1

    @property
    def pixels_in(self) -> int:
        return self.images * self.size[0] * self.size[1]

    @property
    def pixels_out(self) -> int:
        return self.images * self.out(0) * self.out(1)

    def folded(self, fold: int) -> "Geometry":
        """One wider window that covers `fold` neighbouring ones."""
        kernel = (self.kernel[0], self.kernel[1] + (fold - 1) * self.stride[1])
        return self._replace(kernel=kernel, stride=(self.stride[0], self.stride[1] * fold))


def geometry_of(op: Window, source: Shape) -> Geometry:
    return Geometry(source.n, (source.h, source.w), op.kernel, op.stride, op.padding, op.dilation)


@cache
def halo_pixels(geometry: Geometry, per_core: int) -> int:
    """The most input pixels, padding included, that any core needs for its run of `per_core` output pixels."""
    rows, columns, pitch = geometry.out(0), geometry.out(1), geometry.padded(1)

    def corner(pixel: int) -> int:
        image, place = divmod(pixel, rows * columns)
        row, column = divmod(place, columns)
        return (image * geometry.padded(0) + row * geometry.stride[0]) * pitch + column * geometry.stride[1]

    total = geometry.pixels_out
    reach = max(corner(min(first + per_core, total) - 1) - corner(first) for first in range(0, total, per_core))
    return reach + (geometry.span(0) - 1) * pitch + geometry.span(1)


class Slice(NamedTuple):
    """The pixels that one call reads and writes."""

    reads: range
    writes: range
    geometry: Geometry | None = None


def flat_slices(pixels: int, count: int) -> tuple[Slice, ...]:
    step = parts(pixels, max(count, 1))
    runs = (range(first, min(first + step, pixels)) for first in range(0, pixels, step))
    return tuple(Slice(run, run) for run in runs)


def window_slices(op: Window, source: Shape, count: int) -> tuple[Slice, ...]:
    """About `count` slices: groups of whole images, or bands of rows of one image."""
    whole = geometry_of(op, source)
    area_in, area_out = source.h * source.w, op.shape.h * op.shape.w
    if count <= source.n:
        groups = (part.reads for part in flat_slices(source.n, count))
        return tuple(
            Slice(
                range(images.start * area_in, images.stop * area_in),
                range(images.start * area_out, images.stop * area_out),
                whole._replace(images=len(images)),
            )
            for images in groups
        )
    slices = []
    for image in range(source.n):
        for rows, _, _ in flat_slices(op.shape.h, parts(count, source.n)):
            top = rows.start * op.stride[0] - op.padding[0]
            bottom = (rows.stop - 1) * op.stride[0] - op.padding[0] + whole.span(0)
            first, last = max(top, 0), min(bottom, source.h)
            padding = (first - top, bottom - last, *op.padding[2:])
            slices.append(
                Slice(
                    range(image * area_in + first * source.w, image * area_in + last * source.w),
                    range(image * area_out + rows.start * op.shape.w, image * area_out + rows.stop * op.shape.w),
                    whole._replace(images=1, size=(last - first, source.w), padding=padding),
                )
            )
    return tuple(slices)
