"""Strangers who match because both captures have the same flaw: python -m bench.shared_flaws FOLDER..."""

from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

import fastlbp
from bench.flaws import COVERS, FAMILIES, SENSORS, SHAPES, Spoil, spoiled
from fastlbp.captures.quality.assessment import screened
from fastlbp.methods.table import METHODS, method_class

FMR, MOST_STRANGERS = 1e-4, 1e-3
_CLEAN_IMAGES = 800  # of each visit, for the thresholds


class Hands(NamedTuple):
    preset: str
    visits: tuple[NDArray, NDArray]  # clean ROIs of the first capture session, and of the others
    labels: tuple[NDArray, NDArray]
    cohort: NDArray  # clean ROIs of other hands

    @classmethod
    def of(cls, images: NDArray, labels: NDArray, sessions: NDArray, preset: str) -> "Hands":
        """The first quarter of the hands is the cohort."""
        names, first_rows, labels = np.unique(labels, return_index=True, return_inverse=True)
        tested, early = labels >= 0.25 * len(names), sessions == sessions[first_rows][labels]
        rows = [np.flatnonzero(chosen) for chosen in (tested & early, tested & ~early)]
        rows = [some[:: -(-len(some) // _CLEAN_IMAGES)] for some in rows]
        cohort = images[~tested][:: -(-(~tested).sum() // 150)]
        return cls(preset, (images[rows[0]], images[rows[1]]), (labels[rows[0]], labels[rows[1]]), cohort)

    def pairs(self, count: int) -> NDArray:
        """(2, hands, h, w): an image from each visit, of the last hands. Limits were chosen on the first half."""
        _, *rows = np.intersect1d(*self.labels, return_indices=True)
        count = min(count, max(2 * len(rows[0]) // 3, 2))
        return np.stack([images[some[-count:]] for images, some in zip(self.visits, rows, strict=True)])


class Scorer:
    """A method, with its raw and its normalised threshold on the clean hands."""

    def __init__(self, name: str, hands: Hands) -> None:
        self.method = method_class(name).for_preset(hands.preset)
        self.cohort = self.method.transform(hands.cohort)
        features = np.concatenate([self.method.transform(images) for images in hands.visits])
        scores = self._scores(features, len(hands.visits[0]))[:, np.not_equal.outer(*hands.labels)]
        self.thresholds = np.quantile(scores, FMR, axis=1, method="lower")

    def _scores(self, features: NDArray, split: int | None = None) -> NDArray:
        """Raw and normalised, shaped (2, n, m): the rows before `split` against the rest, or all against all."""
        rows, columns = slice(split), slice(split, None)
        others = np.concatenate([self.cohort, features[columns]])
        to_cohort, raw = np.split(fastlbp.cdist(features[rows], others, method=self.method), [len(self.cohort)], 1)
        if split is not None:
            to_cohort = np.vstack([to_cohort, fastlbp.cdist(features[columns], self.cohort, method=self.method)])
        with np.errstate(invalid="ignore", divide="ignore"):  # a blank image has no spread, and matches nothing
            centre = np.median(to_cohort, axis=1)
            spread = np.median(abs(to_cohort - centre[:, None]), axis=1)
            return np.stack(
                [raw, (raw - centre[rows, None]) / spread[rows, None] + (raw - centre[columns]) / spread[columns]]
            )

    def accepted(self, images: NDArray, usable: NDArray) -> NDArray:
        """(2, n, n): which pairs pass, raw and normalised."""
        passed = np.zeros((2, len(images), len(images)), bool)
        if usable.any():
            scores = self._scores(self.method.transform(images[usable]))
            passed[np.ix_((0, 1), usable, usable)] = scores <= self.thresholds[:, None, None]
        return passed


class Outcome(NamedTuple):
    """Shares of all images or pairs, refused or not."""

    refused: float
    strangers: dict[str, NDArray]  # raw and normalised, for each method
    mates: float  # under elastic, with the flaw in both images


def trial(pairs: NDArray, spoil: Spoil, preset: str, scorers: dict[str, Scorer]) -> Outcome:
    found = screened(spoiled(np.concatenate(pairs), spoil), preset)
    usable, hand = np.array([flaw is None for flaw in found.flaws]), np.tile(np.arange(pairs.shape[1]), 2)
    strangers, mates = {}, np.nan
    for name, scorer in scorers.items():
        passed = scorer.accepted(found.covered if scorer.method.masks else found.filled, usable)
        strangers[name] = passed[:, hand[:, None] != hand].mean(axis=1)
        if name == "elastic":
            mates = passed[0].diagonal(pairs.shape[1]).mean()
    return Outcome(1 - usable.mean(), strangers, mates)


def _span(shares: list[float]) -> str:
    low, high = (f"{100 * share:.0f}" for share in (min(shares), max(shares)))
    return low if low == high else f"{low}–{high}"


def _worst(outcomes: list[Outcome], names: list[str]) -> str:
    if not names:
        return ""
    shares = np.array([[outcome.strangers[name] for outcome in outcomes] for name in names]).max(axis=1)
    text = " / ".join(f"{100 * share:.2f}" for share in shares.max(axis=0))
    return text + (f" {names[shares.max(axis=1).argmax()]}" if len(names) > 1 and shares.max() > MOST_STRANGERS else "")


def table(groups: dict[str, list[Outcome]], names: list[str]) -> str:
    coding = [name for name in names if hasattr(method_class(name), "packed_bits") and name != "elastic"]
    columns = {
        "`elastic`": [name for name in names if name == "elastic"],
        "Other codes": coding,
        "Histograms": [name for name in names if name not in (*coding, "elastic")],
    }
    rows = [
        [
            title,
            _span([outcome.refused for outcome in outcomes]),
            *(_worst(outcomes, methods) for methods in columns.values()),
            _span([outcome.mates for outcome in outcomes]),
        ]
        for title, outcomes in groups.items()
    ]
    return tabulate(rows, ["Flaw", "Refused", *columns, "Mates"], "github", disable_numparse=True)


def unlike_covers(pairs: NDArray, scorer: Scorer) -> str:
    """Elastic with a black cover on the first image, and on the second the same, none, or each of the others."""
    first, second = (
        [scorer.method.transform(spoiled(images, COVERS[f"black {shape}"])) for shape in SHAPES] for images in pairs
    )
    clean, mated, rows = scorer.method.transform(pairs[1]), np.eye(pairs.shape[1], dtype=bool), []
    for k, shape in enumerate(SHAPES):
        row = [shape]
        for others in (second[k : k + 1], [clean], second[:k] + second[k + 1 :]):
            passed = fastlbp.cdist(first[k], np.concatenate(others), method=scorer.method) <= scorer.thresholds[0]
            same = np.tile(mated, len(others))
            row.append(f"{100 * passed[same].mean():.0f} / {100 * passed[~same].mean():.2f}")
        rows.append(row)
    return tabulate(rows, ["Mates / strangers", "The same cover", "No cover", "Another cover"], "github")


def report(hands: Hands, count: int, names: list[str], only: str) -> str:
    scorers, pairs = {name: Scorer(name, hands) for name in names}, hands.pairs(count)
    families = {
        family: {kind: trial(pairs, spoil, hands.preset, scorers) for kind, spoil in kinds.items() if only in kind}
        for family, kinds in {"None": {"none": lambda x, rng: x}, **FAMILIES}.items()
    }
    kinds = {kind: [outcome] for outcomes in families.values() for kind, outcome in outcomes.items()}
    within = {name: sum(one.strangers[name] <= MOST_STRANGERS for (one,) in kinds.values()) for name in names}
    parts = [
        table(kinds, names),
        table({family: list(outcomes.values()) for family, outcomes in families.items() if outcomes}, names),
        tabulate(
            [[name, *scorers[name].thresholds, *within[name]] for name in names],
            ["Method", "Threshold", "Normalised", f"Of {len(kinds)} kinds, within {MOST_STRANGERS:.1%}", "Normalised"],
        ),
    ]
    if "elastic" in names and not only:
        parts.append(unlike_covers(pairs, scorers["elastic"]))
    if hands.preset == "palm" and not only:
        refused = {
            name: ~fastlbp.assess(spoiled(hands.visits[0][-500:], spoil)).usable for name, spoil in SENSORS.items()
        }
        parts.append(tabulate([[name, r.sum(), len(r)] for name, r in refused.items()], ["Sensor", "Refused", "Of"]))
    return "\n\n".join(parts)


@click.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--hands", default=60, type=click.IntRange(2), help="Spoil two images of so many hands, at most half.")
@click.option("--method", "methods", multiple=True, type=click.Choice(list(METHODS)), help="By default, all.")
@click.option("--only", default="", help="Take only the flaws whose names hold this.")
def main(folders: tuple[Path, ...], hands: int, methods: tuple[str, ...], only: str) -> None:
    """Give the same flaw to the hands of each FOLDER, a database with two capture sessions. Figures are percentages.

    Strangers are those accepted, raw / normalised, at the clean threshold for an FMR of 0.01%, by the worst method of
    the column. Mates are those that elastic accepts.
    """
    for folder in folders:
        data = fastlbp.load_dataset(folder)
        if data.sessions is None:
            raise click.BadParameter(f"{folder} has no capture sessions", param_hint="FOLDERS")
        clean = Hands.of(data.images(), data.labels, data.sessions, data.preset)
        click.echo(f"{folder}\n\n{report(clean, hands, list(methods or METHODS), only)}\n")


if __name__ == "__main__":
    main()
