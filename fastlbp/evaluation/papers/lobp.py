"""The experiments and claims of the LOBP paper (Fei et al.)."""

from fastlbp.evaluation.experiment import Experiment
from fastlbp.evaluation.papers.study import Claim, Contest, Study, identified, spans_sessions, usual_samples, verified
from fastlbp.evaluation.rates import FMR_LEVELS
from fastlbp.matching.combining import held
from fastlbp.matching.comparison import Comparison
from fastlbp.resources import Run
from fastlbp.store.feature_set import FeatureSet

CODING = ("compcode", "ordinal", "bocv", "ebocv", "hoc", "drcc")
HALVES = ("obp", "cbp")
METHODS = ("lobp", *CODING, "lbp", "elastic", "elastic-wide", *HALVES)
PRESET = None  # the data's own
MOST_TRAINING_IMAGES = 4
REPEATS = 5


def reproduce(data: FeatureSet, seed: int, run: Run) -> Study:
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

    for method, features in data.features.items():
        scores, left = held(Comparison.of(method).scores(features, failed=data.failed_rows), run)
        experiment = Experiment(scores, data.labels, data.sessions, run=left)
        study.verifications += [verified(experiment, pairs, seed) for pairs in protocols]
        study.identifications += identified(experiment, train, REPEATS, None, seed)
        del scores, experiment  # before the next matrix is made
    study.claims = _claims(study, train)
    return study


def _claims(study: Study, train: list[int]) -> list[Claim]:
    rates = {str(result.name): result for result in study.verifications if result.protocol == "all"}
    eer = {name: result.resampled for name, result in rates.items()}
    by_fmr, by_train = [], []
    for fmr in filter(rates["lobp"].resolves, FMR_LEVELS):
        fnmr = {name: (result.resampled_fnmr or {})[fmr] for name, result in rates.items()}
        by_fmr.append(Contest.among(f"FNMR at {100 * fmr:g}% FMR", fnmr, "lobp", CODING))
    for count in train:
        misses = {str(result.name): result.resampled for result in study.identifications if result.train == count}
        by_train.append(Contest.among(f"Rank-1 error, train {count}", misses, "lobp", CODING))
    worst = max(("lobp", *CODING), key=lambda name: rates[name].eer)
    return [
        Claim("LOBP has a lower EER than the six coding methods", [Contest.among("EER", eer, "lobp", CODING)]),
        Claim("LOBP has a higher GAR than they have at each FAR", by_fmr),
        Claim("LOBP has a higher rank-1 than they have for each number of training images", by_train),
        Claim("Plain LBP is worse than LOBP and all six", [Contest.among("EER", eer, worst, ["lbp"])]),
        Claim("LOBP is better than OBP or CBP alone", [Contest.among("EER", eer, "lobp", HALVES)]),
    ]
