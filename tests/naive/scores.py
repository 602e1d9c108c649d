"""Distances, rates and ranks by brute force, in float64."""

from itertools import pairwise

import numpy as np
from scipy.spatial import distance


def distances(a, b, metric="chi2", p=3):
    a, b = np.asarray(a, float), np.asarray(b, float)
    if metric != "chi2":
        return distance.cdist(a, b, metric, **({"p": p} if metric == "minkowski" else {}))
    return np.array([((row - b) ** 2 / np.where((row == 0) & (b == 0), 1, abs(row) + abs(b))).sum(axis=1) for row in a])


def rates_at(genuine, impostor, thresholds):
    """FMR and FNMR."""
    accepted = [np.searchsorted(np.sort(scores), thresholds, "right") for scores in (impostor, genuine)]
    return accepted[0] / len(impostor), (len(genuine) - accepted[1]) / len(genuine)


def curve(genuine, impostor):
    return rates_at(genuine, impostor, np.unique(np.concatenate([[-np.inf], genuine, impostor])))


def crossing(fmr, fnmr):
    for (x0, y0), (x1, y1) in pairwise(zip(fmr, fnmr, strict=True)):
        if x1 >= y1:
            return x0 + (x1 - x0) * (y0 - x0) / ((y0 - x0) + (x1 - y1))
    raise ValueError("the curve does not cross")


def eer(genuine, impostor):
    return crossing(*curve(genuine, impostor))


def fnmr_at(genuine, impostor, limit):
    """An infinite score is a failed capture: it is never accepted, and is no part of the FMR."""
    scores = np.concatenate([[-np.inf], genuine, impostor])
    fmr, fnmr = rates_at(genuine, [score for score in impostor if score < np.inf], np.unique(scores[scores < np.inf]))
    return fnmr[fmr <= limit].min()


def d_prime(genuine, impostor):
    return abs(np.mean(genuine) - np.mean(impostor)) / np.sqrt((np.var(genuine) + np.var(impostor)) / 2)


def enrolled(labels, sessions):
    """Each hand's earliest session. A hand seen once is left out if that session is no returning hand's earliest."""
    own = {label: sorted(set(sessions[labels == label])) for label in set(labels)}
    firsts = {visits[0] for visits in own.values() if len(visits) > 1}
    later = {visit for visits in own.values() for visit in visits[1:]} - firsts
    return np.array(
        [session == own[label][0] and session not in later for label, session in zip(labels, sessions, strict=True)]
    )


def best_of_identity(matrix, gallery_labels):
    """The names, and each probe's lowest score against each."""
    names = np.unique(gallery_labels)
    return names, np.stack([matrix[:, gallery_labels == name].min(axis=1) for name in names], axis=1)


def searches(matrix, probe_labels, gallery_labels):
    """Each probe's rank, its distance to its mate, and that to the nearest wrong identity."""
    names, best = best_of_identity(matrix, gallery_labels)
    own = probe_labels[:, None] == names
    return (best <= best[own][:, None]).sum(axis=1), best[own], np.where(own, np.inf, best).min(axis=1)


def standardised(matrix, of_probes, of_templates):
    """`of_probes` and `of_templates` hold each one's cohort scores."""

    def by_rows(scores, cohorts):
        centres = [np.median(cohort) for cohort in cohorts]
        spreads = [np.median(abs(cohort - centre)) for cohort, centre in zip(cohorts, centres, strict=True)]
        return (scores - np.array(centres)[:, None]) / np.array(spreads)[:, None]

    return by_rows(matrix, of_probes) + by_rows(matrix.T, of_templates).T


def normalised_by_gallery(matrix, among_gallery, gallery_labels):
    others = [row[gallery_labels != label] for row, label in zip(among_gallery, gallery_labels, strict=True)]
    return standardised(matrix, matrix, others)
