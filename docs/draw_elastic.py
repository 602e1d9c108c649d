"""Draw docs/figures/elastic.png from synthetic palms: how each block of `elastic` finds its own shift."""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import fastlbp
from fastlbp.arrays import Array
from fastlbp.report.figures import panels, rendered

TARGET = Path(__file__).parent / "figures" / "elastic.png"
METHOD = fastlbp.Elastic(views=1)  # turns are left out, so that an arrow tells all of a block's pose


def block_matches(first: Array, second: Array) -> tuple[Array, Array]:
    """Each block's best shift (dy, dx) in cells and its distance there, for bits shaped (planes, side, side)."""
    search, side = METHOD.search(), first.shape[-1]
    starts = np.searchsorted((2 * np.arange(side) + 1) * search.patches // (2 * side), np.arange(search.patches))

    def block_sums(cells: Array) -> Array:
        patches = np.add.reduceat(np.add.reduceat(cells, starts, 0), starts, 1)
        return sliding_window_view(patches, (2, 2)).sum(axis=(2, 3))

    costs = []
    for shift in search.shifts:
        # Each template moves half of the way, and every second cell of the overlap is compared.
        cells = np.indices((side, side))
        here = cells - (np.array(shift) // 2)[:, None, None]
        there = here + np.array(shift)[:, None, None]
        inside = ((np.minimum(here, there) >= 0) & (np.maximum(here, there) < side)).all(axis=0)
        compared = inside & (cells.sum(axis=0) % 2 == 0)
        differing = (first[:, *here % side] != second[:, *there % side]).mean(axis=0)
        penalty = search.penalty * np.dot(shift, shift)
        costs.append(block_sums(differing * compared) / block_sums(compared.astype(int)) + penalty)
    return np.array(search.shifts)[np.argmin(costs, axis=0)], np.min(costs, axis=0)


def draw() -> Figure:
    images = fastlbp.synthetic_palms(2, 1, seed=3).images[:3]
    bits = METHOD.bits(METHOD.transform(images))[:, 0]
    centres = np.arange(1, METHOD.blocks + 1) * images.shape[-1] / (METHOD.blocks + 1)
    figure, axes = panels(3, 3, (2.7, 3.2))
    for plot, image in zip(axes, images, strict=True):
        plot.imshow(image, cmap="gray")
        plot.set(xticks=[], yticks=[])
    axes[0].set_title(f"A synthetic palm, the centres of\nits {METHOD.blocks**2} blocks, and one block")
    axes[0].plot(*np.meshgrid(centres, centres), "o", color="gold", markeredgecolor="black", markersize=4)
    axes[0].plot(centres[[0, 2, 2, 0, 0]], centres[[0, 0, 2, 2, 0]], color="gold")
    titles = (
        "The same palm again:\nneighbouring blocks move alike",
        "Another palm:\nthe blocks scatter, and match badly",
    )
    for plot, other, title in zip(axes[1:], bits[1:], titles, strict=True):
        shifts, distances = block_matches(bits[0], other)
        down, right = np.moveaxis(shifts * METHOD.step, -1, 0)
        arrows = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.014, "linewidth": 0.5}
        plot.quiver(centres, centres, right, down, color="gold", edgecolor="black", **arrows)
        plot.set(title=title, xlabel=f"Distance {distances.mean():.3f}")
    return figure


if __name__ == "__main__":
    Image.open(io.BytesIO(rendered(draw, ["png"])["png"])).convert("RGB").quantize(128).save(TARGET, optimize=True)
