"""Measures a gallery's enrolments and bursts on real hands: python -m docs.studies.gallery_service FOLDER[:ROI]..."""

from collections import Counter
from copy import copy

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from fastlbp import Gallery
from fastlbp.arrays import Array
from fastlbp.errors import EnrolmentError

RATES = 0.1, 0.01, 0.001


def hands_of(source: str, most: int) -> tuple[list[Array], fastlbp.Elastic]:
    """Give the usable ROIs of each hand that has several. The files of a capture session stand together."""
    folder, _, roi = source.partition(":")
    data = fastlbp.load_dataset(folder, roi=roi or None, assess=True)
    data = data.subset(np.isin(data.labels, np.unique(data.labels)[:most]))
    method = fastlbp.Elastic(preset=data.preset)
    images = data.images(method)
    hands = [images[(data.labels == label) & images.any(axis=(1, 2))] for label in np.unique(data.labels)]
    return [hand for hand in hands if len(hand) > 1], method


def gallery_of(hands: list[Array], method: fastlbp.Elastic, images: int) -> Gallery:
    labels = [str(number) for number, hand in enumerate(hands) for _ in hand[:images]]
    rows = method.transform(np.concatenate([hand[:images] for hand in hands]))
    gallery = Gallery(rows, labels, method=method, roi="none")
    gallery.threshold()  # once, and not in each copy
    return gallery


def refusal(gallery: Gallery, name: str, images: Array) -> str | None:
    """Try an enrolment. A change to a gallery in memory leaves a copy of it as it was."""
    try:
        copy(gallery).enrol(name, images)
    except EnrolmentError as error:
        return error.code
    return None


def enrolments(hands: list[Array], method: fastlbp.Elastic, images: int) -> list[str]:
    """Half of the hands are enrolled with their first images, and the others apply. Then the halves change places."""
    wrong: Counter[str] = Counter()
    tries: Counter[str] = Counter()
    for members, others in ((hands[::2], hands[1::2]), (hands[1::2], hands[::2])):
        gallery = gallery_of(members, method, images)
        outcomes = []
        for number, (own, other) in enumerate(zip(members, others, strict=False)):
            honest = refusal(gallery, "new", other[: max(images, 2)])
            mixed = np.concatenate([other[: max(images - 1, 1)], others[number - 1][-1:]])
            outcomes += [("honest", honest == "mixed"), ("new", honest == "duplicate")]
            outcomes += [("mixed", not refusal(gallery, "new", mixed))]
            outcomes += [("foreign", not refusal(gallery, str(number), other[-1:]))]
            if len(later := own[images:][-images:]):
                outcomes += [("repeated", not refusal(gallery, "new", later))]
        tries.update(kind for kind, _ in outcomes)
        wrong.update(kind for kind, failed in outcomes if failed)
    return [f"{wrong[kind]} of {tries[kind]}" for kind in ("honest", "new", "repeated", "mixed", "foreign")]


def bursts(hands: list[Array], method: fastlbp.Elastic, frames: int) -> list[str]:
    """Each frame of a strangers' burst is of another hand, which is the worst case. A mate's has its later images."""
    strangers, mates, rng = [], [], np.random.default_rng(0)
    for members, others in ((hands[::2], hands[1::2]), (hands[1::2], hands[::2])):
        gallery, pool = gallery_of(members, method, 2), rng.permutation(np.concatenate(others))
        for burst in np.array_split(pool, len(pool) // frames):
            strangers.append([bool(gallery.identify(burst, rate, k=0)) for rate in RATES])
        for number, hand in enumerate(members):
            if len(later := hand[2:][-frames:]):
                mates.append(gallery.identify(later, k=0).identity == str(number))
    return [str(len(strangers)), *(f"{share:.2%}" for share in np.mean(strangers, axis=0)), f"{np.mean(mates):.1%}"]


@click.command()
@click.argument("sources", metavar="FOLDER[:ROI]...", nargs=-1, required=True)
@click.option("--images", multiple=True, default=[2], type=int, show_default=True, help="The images of an enrolment.")
@click.option("--frames", multiple=True, default=[5], type=int, show_default=True, help="The frames of a burst.")
@click.option("--hands", "most", default=300, show_default=True, help="The most hands of a database.")
def main(sources: tuple[str, ...], images: tuple[int, ...], frames: tuple[int, ...], most: int) -> None:
    """Print how often the checks of enrolment err under `elastic`, and how many bursts are accepted."""
    checks, attempts = [], []
    for source in sources:
        hands, method = hands_of(source, most)
        checks += [[source, count, *enrolments(hands, method, count)] for count in images]
        attempts += [[source, count, *bursts(hands, method, count)] for count in frames]
    errors = ["Honest: mixed", "Honest: duplicate", "Second names", "Mixed hands enrolled", "Foreign hands added"]
    click.echo(tabulate(checks, ["Data", "Images", *errors], "github"))
    click.echo(
        tabulate(attempts, ["Data", "Frames", "Bursts", *(f"At {rate:.1%}" for rate in RATES), "Mates"], "github")
    )


if __name__ == "__main__":
    main()
