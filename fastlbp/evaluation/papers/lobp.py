"""The experiments and claims of the LOBP paper (Fei et al.)."""

from fastlbp.evaluation.identification import identify
from fastlbp.evaluation.papers.study import Claim, Contest, Study, spans_sessions, usual_samples
from fastlbp.evaluation.rates import FMR_LEVELS
from fastlbp.evaluation.replay import scored_once
from fastlbp.evaluation.verification import verify
from fastlbp.methods.base import Method
from fastlbp.resources import RunOptions
from fastlbp.store.feature_set import FeatureSet

CODING = ("compcode", "ordinal", "bocv", "ebocv", "hoc", "drcc")
HALVES = ("obp", "cbp")
METHODS = ("lobp", *CODING, "lbp", "elastic", *HALVES)
PRESET = None  # the data's own
MOST_TRAINING_IMAGES = 4
REPEATS = 5


def reproduce(data: FeatureSet, seed: int, options: RunOptions) -> Study:
    """`data` holds the features of `METHODS`."""
    study, samples = Study(), usual_samples(data.labels)
    train = list(range(1, min(MOST_TRAINING_IMAGES + 1, samples)))
    if len(train) < MOST_TRAINING_IMAGES:
        study.notes.append(
            f"A typical identity has {samples} images, so training stops at {train[-1]}, not {MOST_TRAINING_IMAGES}."
        )
    protocols = ["all"] + ["cross-session"] * spans_sessions(data.labels, data.sessions)
    if len(protocols) > 1:
        study.notes.append("The paper's protocols mix capture sessions. Cross-session results are an addition.")

    def measure(method: Method) -> None:
        features, run = scored_once(data.features[method], method, options)
        common: dict = {"method": method, "sessions": data.sessions, "intervals": True, "seed": seed, **run}
        study.verifications += [(None, verify(features, data.labels, pairs=pairs, **common)) for pairs in protocols]
        found = identify(features, data.labels, train=train, repeats=REPEATS, **common)
        study.identifications += [(None, result) for result in found]

    for method in filter(None, data.features):
        measure(method)
    study.claims = _claims(study, train)
    return study


def _claims(study: Study, train: list[int]) -> list[Claim]:
    rates = {r.method.name: r for _, r in study.verifications if r.method and r.protocol == "all"}
    eer = {name: result.eer for name, result in rates.items()}
    by_fmr = [
        Contest.among(f"FNMR at {100 * fmr:g}% FMR", {n: r.fnmr_at(fmr) for n, r in rates.items()}, "lobp", CODING)
        for fmr in FMR_LEVELS
        if rates["lobp"].resolves(fmr)
    ]
    by_train = []
    for count in train:
        misses = {r.method.name: 1 - r.rank1 for _, r in study.identifications if r.method and r.train == count}
        by_train.append(Contest.among(f"Rank-1 error, train {count}", misses, "lobp", CODING))
    worst = max(("lobp", *CODING), key=eer.__getitem__)
    return [
        Claim("LOBP has a lower EER than the six coding methods", [Contest.among("EER", eer, "lobp", CODING)]),
        Claim("LOBP has a higher GAR than they have at each FAR", by_fmr),
        Claim("LOBP has a higher rank-1 than they have for each number of training images", by_train),
        Claim("Plain LBP is worse than LOBP and all six", [Contest.among("EER", eer, worst, ["lbp"])]),
        Claim("LOBP is better than OBP or CBP alone", [Contest.among("EER", eer, "lobp", HALVES)]),
    ]
