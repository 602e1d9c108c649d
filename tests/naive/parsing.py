"""A table of scores, by the standard library."""

import csv


def table(text, delimiter, score, key):
    """The score of each line that is not empty, and the cell in the column `key`."""
    rows = [line.split() if delimiter == " " else next(csv.reader([line], delimiter=delimiter), []) for line in text]
    return [(float(row[score]), row[key]) for row in rows if any(row)]
