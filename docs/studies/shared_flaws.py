"""Counts the flaws through which strangers pass a decision: python -m docs.studies.shared_flaws FOLDER..."""

from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

import fastlbp
from docs.studies.flaws import COVERS, FLAWS, SHAPES, spoiled
from fastlbp.captures.acquisition import Acquired, Acquisition
from fastlbp.captures.roi import Roi
from fastlbp.methods import METHODS, method_class

FMR, MOST_STRANGERS = 1e-4, 0.01
_CLEAN_IMAGES = 800  # of each visit, for the thresholds


class Hands(NamedTuple):
    preset: str
    visits: tuple[NDArray, NDArray]  # clean ROIs of the first capture session, and of the others
    labels: tuple[NDArray, NDArray]

    @classmethod
    def of(cls, images: NDArray, labels: NDArray, sessions: NDArray, preset: str) -> "Hands":
        """Leave out the first quarter of the hands."""
        names, first_rows, labels = np.unique(labels, return_index=True, return_inverse=True)
        tested, early = labels >= 0.25 * len(names), sessions == sessions[first_rows][labels]
        rows = [np.flatnonzero(chosen) for chosen in (tested & early, tested & ~early)]
        rows = [some[:: -(-len(some) // _CLEAN_IMAGES)] for some in rows]
        return cls(preset, (images[rows[0]], images[rows[1]]), (labels[rows[0]], labels[rows[1]]))

    def pairs(self, count: int) -> NDArray:
        """Take an image from each visit of the last hands, shaped (2, hands, h, w). The first ones set the limits."""
        _, *rows = np.intersect1d(*self.labels, return_indices=True)
        count = min(count, max(2 * len(rows[0]) // 3, 2))
        return np.stack([images[some[-count:]] for images, some in zip(self.visits, rows, strict=True)])


class Decider:
    """A method, with its threshold on the clean hands."""

    def __init__(self, name: str, hands: Hands) -> None:
        self.method = method_class(name).for_preset(hands.preset)
        distances = fastlbp.cdist(*map(self.method.transform, hands.visits), method=self.method)
        self.threshold = np.quantile(distances[np.not_equal.outer(*hands.labels)], FMR, method="lower")

    def accepted(self, captures: Acquired) -> NDArray:
        usable = np.array([reason is None for reason in captures.refusals(self.method)])
        passed = np.zeros((len(usable), len(usable)), bool)
        if usable.any():
            features = self.method.transform(captures.images(self.method)[usable])
            passed[np.ix_(usable, usable)] = fastlbp.cdist(features, features, method=self.method) <= self.threshold
        return passed


def shared_flaws(pairs: NDArray, preset: str, deciders: dict[str, Decider]) -> str:
    hand, admitting, mates = np.tile(np.arange(pairs.shape[1]), 2), {name: [] for name in deciders}, []
    for flaw, spoil in FLAWS.items():
        captures = Acquisition(Roi(), preset).examine(spoiled(np.concatenate(pairs), spoil))
        for name, decider in deciders.items():
            passed = decider.accepted(captures)
            if (strangers := passed[hand[:, None] != hand].mean()) > MOST_STRANGERS:
                admitting[name].append(f"{flaw} {strangers:.0%}")
            mates += [passed.diagonal(pairs.shape[1]).mean()] * (name == "elastic")
    rows = [[name, deciders[name].threshold, len(flaws), "; ".join(flaws)] for name, flaws in admitting.items()]
    table = tabulate(rows, ["Method", "Threshold", f"Flaws of {len(FLAWS)} over {MOST_STRANGERS:.0%}", "Which"])
    return table + (f"\nMates that elastic accepts, over all flaws: {np.mean(mates):.0%}" if mates else "")


def unlike_covers(pairs: NDArray, decider: Decider) -> str:
    """Put a black cover on the first image, and on the second the same one, none, or each of the others."""
    method, mated, rows = decider.method, np.eye(pairs.shape[1], dtype=bool), []
    first, second = ([method.transform(spoiled(images, COVERS[f"black {s}"])) for s in SHAPES] for images in pairs)
    for k, shape in enumerate(SHAPES):
        rows.append([shape])
        for others in (second[k : k + 1], [method.transform(pairs[1])], second[:k] + second[k + 1 :]):
            passed = fastlbp.cdist(first[k], np.concatenate(others), method=method) <= decider.threshold
            same = np.tile(mated, len(others))
            rows[-1].append(f"{100 * passed[same].mean():.0f} / {100 * passed[~same].mean():.2f}")
    return tabulate(rows, ["Mates / strangers (%)", "The same cover", "No cover", "Another cover"])


@click.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--hands", default=60, type=click.IntRange(2), help="Spoil two images of so many hands, at most half.")
@click.option("--method", "methods", multiple=True, type=click.Choice(list(METHODS)), help="By default, all.")
def main(folders: tuple[Path, ...], hands: int, methods: tuple[str, ...]) -> None:
    """Give the same flaw to the hands of each FOLDER, which is a database with two capture sessions.

    Each method decides at its threshold for an FMR of 0.01% on the clean hands.
    """
    for folder in folders:
        data = fastlbp.load_dataset(folder)
        if data.sessions is None:
            raise click.BadParameter(f"{folder} has no capture sessions", param_hint="FOLDERS")
        clean = Hands.of(data.images(), data.labels, data.sessions, data.preset)
        deciders, pairs = {name: Decider(name, clean) for name in methods or METHODS}, clean.pairs(hands)
        click.echo(f"{folder}\n\n{shared_flaws(pairs, data.preset, deciders)}\n")
        if "elastic" in deciders:
            click.echo(unlike_covers(pairs, deciders["elastic"]) + "\n")


if __name__ == "__main__":
    main()
