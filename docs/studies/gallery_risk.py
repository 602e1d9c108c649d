"""Measures the risk of a gallery on real hands: python -m docs.studies.gallery_risk [--mixed]"""

import os
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from fastlbp import FeatureSet, Gallery
from fastlbp.arrays import Array
from fastlbp.gallery.risk import FEWEST_IDENTITIES, has_decoys

RATES = 0.1, 0.01, 0.001


class Database(NamedTuple):
    folder: str
    roi: str | None
    people: tuple[int, ...]  # the sizes of gallery to try
    repeats: tuple[str, ...] = ()  # labels of hands that it holds under another too, which are no strangers


# Every image of these lies at a mate's distance from every image of 100, 099, 077, 085, 080, 081, 076 and 088.
_COEP_REPEATS = "144", "146", "153", "154", "155", "156", "163", "165"

DATABASES = {
    "tongji": Database("tongji", None, (1, 10, 30, 100)),
    "dorsal": Database("dorsal", None, (1, 10, 20)),
    "coep": Database("hands/coep", "palm", (1, 10, 30), _COEP_REPEATS),
    "tongji-hands": Database("hands/tongji", "palm", (1, 3)),
}


class Rate(NamedTuple):
    """Shares that were accepted, over all trials."""

    strangers: float
    worst: float  # of one trial's strangers
    mates: float
    claims: float  # of strangers who claim each identity in turn, at this FMR


@lru_cache(maxsize=1)
def read(root: Path, database: Database, method: str, half: int | None, each: int | None = None) -> FeatureSet:
    """The first or second half of the identities, with `each` image of a capture session."""
    data = fastlbp.load_dataset(root / database.folder, roi=database.roi)
    names, ids = np.unique(data.labels, return_inverse=True)
    data = data.subset(np.full(len(data), True) if half is None else (2 * ids >= len(names)) == half)
    data = data.subset(~np.isin(data.labels, database.repeats))
    if each is not None:
        data = data.subset(_places(np.char.add(data.labels, data.sessions)) < each)
    return fastlbp.extract(data, method)


def _places(groups: Array) -> Array:
    """Each row's place in its group."""
    return np.array([np.count_nonzero(groups[:row] == group) for row, group in enumerate(groups)])


def measured(data: FeatureSet, people: int, images: int, trials: int) -> dict[float, Rate]:
    """People are enrolled from the first session, and their later images are mates. All others are strangers.

    With one session, the first `images` of a hand are enrolled, and never its last. A capture that fails, and every
    mate of a hand that was refused, counts as rejected.
    """
    ((method, rows),), places = data.features.items(), _places(data.labels)
    if data.sessions is not None and len(set(data.sessions)) > 1:
        first = data.sessions == min(data.sessions)
        offered, later = first & (_places(np.char.add(data.labels, data.sessions)) < images), ~first
    else:
        offered = (places < images) & ((places == 0) | (_places(data.labels[::-1])[::-1] > 0))
        later = ~offered
    order, counts = np.random.default_rng(0).permutation(np.unique(data.labels)), np.zeros((len(RATES), trials, 5))
    for trial in range(trials):
        chosen = np.isin(data.labels, np.roll(order, -trial * max(len(order) // trials, 1))[:people])
        with tempfile.TemporaryDirectory() as folder, Gallery.create(Path(folder, "door.db"), like=data) as gallery:
            gallery.enrol_database(data.subset(np.flatnonzero(chosen & offered)))
            labels, mates = np.array(gallery.labels), chosen & later
            if not len(labels) or not (has_decoys(method) or len(set(labels)) >= FEWEST_IDENTITIES):
                counts[:, trial] = 0, (~chosen).sum(), 0, mates.sum(), 0
                continue
            each, indices = fastlbp.search(rows, gallery, people, distinct=True)
            distances, nearest = each[:, 0], indices[:, 0]
            _, ids, sizes = np.unique(labels, return_inverse=True, return_counts=True)
            claims = ~chosen & ~data.failed_rows
            for count, rate in zip(counts[:, trial], RATES, strict=True):
                accepted = (distances <= gallery.threshold(rate)) & ~data.failed_rows
                right = accepted[mates] & (labels[nearest[mates]] == data.labels[mates])
                limits = np.array([gallery._members.threshold(rate, size) for size in sizes.tolist()])[ids]
                claimed = (each[claims] <= limits[indices[claims]]).mean(axis=1)
                count[:] = accepted[~chosen].sum(), (~chosen).sum(), right.sum(), mates.sum(), claimed.sum()
    return {
        rate: Rate(
            wrong.sum() / others.sum(), (wrong / others).max(), right.sum() / own.sum(), claim.sum() / others.sum()
        )
        for rate, (wrong, others, right, own, claim) in zip(RATES, counts.transpose(0, 2, 1), strict=True)
    }


def risk_table(root: Path, name: str, method: str, half: int | None, trials: int) -> str:
    data, table = read(root, DATABASES[name], method, half), []
    modelled = has_decoys(next(iter(data.features)))
    for people in (size for size in DATABASES[name].people if modelled or size >= FEWEST_IDENTITIES):
        for images in (1, 10):
            rates = measured(data, people, images, trials)
            cells = [f"{r.strangers:.3%} ({r.worst:.2%}), {r.claims:.3%}; {r.mates:.2%}" for r in rates.values()]
            table.append([name, method, people, images, *cells])
    return tabulate(table, ["Database", "Method", "People", "Images", *(f"At {rate:.1%}" for rate in RATES)])


def mixed_table(root: Path, method: str, trials: int) -> str:
    """Enrol one hand of dorsal veins among 100 palms, and let the other dorsal hands try."""
    palms, veins = read(root, DATABASES["tongji"], method, 1, 1), fastlbp.load_dataset(root / "dorsal")
    ((own, rows),), images = palms.features.items(), veins.images()
    enrolled = np.flatnonzero(palms.sessions == min(palms.sessions))[:100]
    accepted, tries = np.zeros((len(RATES), 2)), 0
    for odd in np.unique(veins.labels, return_index=True)[1][:trials]:
        gallery = Gallery(rows[enrolled], palms.labels[enrolled], method=own)
        gallery.enrol("odd", images[odd])
        strangers = images[veins.labels != veins.labels[odd]]
        for counts, rate in zip(accepted, RATES, strict=True):
            matches = fastlbp.recognise(strangers, gallery, fpir=rate, k=0)
            counts += sum(map(bool, matches)), sum(match.distance <= gallery.threshold(rate) for match in matches)
        tries += len(strangers)
    table = [
        [f"{share:.2%}" for share in (rate, *counts / tries)] for rate, counts in zip(RATES, accepted, strict=True)
    ]
    return tabulate(table, ["Risk", "Strangers accepted", "Within the gallery's own threshold"])


@click.command()
@click.option("--mixed", is_flag=True, help="Measure the risk with one hand from another kind of sensor.")
@click.option("--database", "names", multiple=True, type=click.Choice(list(DATABASES)), help="[default: all]")
@click.option("--method", default="elastic", show_default=True)
@click.option("--half", type=click.Choice(["first", "second", "both"]), default="second", show_default=True)
@click.option("--trials", default=5, show_default=True, help="The number of galleries of each size.")
def main(mixed: bool, names: tuple[str, ...], method: str, half: str, trials: int) -> None:
    """This needs FASTLBP_DATA. The constants were chosen on the first half of each database's identities."""
    if not (root := os.environ.get("FASTLBP_DATA")):
        raise click.UsageError("set FASTLBP_DATA to the folder of the real databases")
    if mixed:
        click.echo(mixed_table(Path(root), method, trials))
        return
    click.echo("Strangers accepted (in the worst gallery), their claims accepted; mates accepted")
    for name in names or DATABASES:
        part = {"first": 0, "second": 1, "both": None}[half]
        click.echo(risk_table(Path(root), name, method, part, trials) + "\n")


if __name__ == "__main__":
    main()
