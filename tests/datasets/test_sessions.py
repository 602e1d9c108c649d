import datetime

import numpy as np
import pytest

from fastlbp.datasets.sessions import first_visits, session_order
from fastlbp.errors import InputError


@pytest.mark.parametrize(
    "names",
    [
        "1|2|10",
        "-1|0|0.25|0.5|1",
        "01|S2|session 3|4.0|Visit_10",
        "db1|db2|db10",
        "１|2",
        "F|S",
        "A|b|C",
        "1|1b|2",
        "I|II|IV|V|IX",
        "first|Second|3rd|fourth",
        "FirstSession|SecondSession|session_three",
        "train|val|test",
        "Training set|Testing set",
        "trainset|testset",
        "enrol|probe1|probe2",
        "gallery|query",
        "train|test_gallery|test_probe",
        "s1_train|s1_test|s2_train",
        "pre|post",
        "G|P",
        "session 1 2023|session 2 2024",
        "day1 morning|day1 evening|day2 morning",
        "baseline|3 days|week 1|6 months|1 year",
        "2023-12-31|2024/1/2|20240103|2024-02-01T09:00:00|2024-02-01 10:00",
        "2024-02-01T12:00:00+05:00|2024-02-01T08:00:00Z",
        "2024-02-01 9:00 AM|2024-02-01 12:30 PM|2024-02-01 1:00 PM",
        "20240201_235959|20240202_000001",
        "25/01/2024|01/02/2024",
        "12/25/2023|1/2/2024",
        "01/01/2024|02/02/2024",
        "02.01.2024|01.02.2024",
        "25012024|01022024",
        "30-Dec-23|5 March 2024|April 2nd, 2024|May 2024",
        "11/2023|03/2024",
        "scan 25-01-2024|scan 01-02-2024",
        "indoor",
    ],
)
def test_capture_order(names):
    ordered = names.split("|")
    assert session_order(ordered[::-1] * 2) == session_order(np.array(ordered, object)) == ordered


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("indoor|outdoor", "which capture session came first, 'indoor' or 'outdoor'"),
        ("December|January", "came first"),
        ("1|2024-02-01", "came first"),
        ("1|test", "came first"),
        ("15-Jan|2-Feb", "came first"),
        ("12/23|01/24", "came first"),
        ("9:00 AM|2:00 PM", "came first"),
        ("Q4 2023|Q1 2024", "came first"),
        ("week 50, 2023|week 2, 2024", "came first"),
        ("W2|M3", "came first"),
        ("R|P", "came first"),
        ("01/02/2024|02/01/2024", "day or the month first"),
        ("25/01/2024|01/25/2024", "YYYY-MM-DD"),
        ("1|nan", "missing"),
    ],
)
def test_an_unknown_order_is_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        session_order(names.split("|"))


@pytest.mark.parametrize(
    "sessions",
    [
        np.array([10, 9]),
        np.array([1.5, 1.25]),
        np.array([b"test", b"train"]),
        np.array([True, False]),
        np.array(["2024-02-01", "2023-03-01"], "datetime64[ns]"),
        np.array(["2024-02", "2023-03"], "datetime64[M]"),
        np.array([10, 9], "timedelta64[D]"),
        [datetime.date(2024, 2, 1), datetime.date(2023, 3, 1)],
    ],
)
def test_any_type_of_array(sessions):
    assert first_visits([7, 7], sessions).tolist() == [False, True]
    assert [type(name) for name in session_order(sessions)] == [str, str]


@pytest.mark.parametrize(
    "visits",  # hand:session, with a star where it is enrolled
    [
        "a:2024-01-01* a:2024-02-01 b:2024-01-02* b:2024-01-02* b:2024-02-02 c:2024-03-03*",
        "a:1* a:2 b:1* c:2 d:2",
        "a:1* a:2 b:2* b:3 c:2* d:3",
        "a:01* a:1* a:S1* a:2 b:1.0* b:02 c:s2",
        "a:train* b:gallery* b:query c:test",
        "a:ann_1* a:ann_2 b:bo_2 b:bo_1*",
        "a:2024-01-01T10:00:01* a:2024-01-01T10:00:09* a:2024-01-01T15:00:00 a:2024-01-01T15:00:04",
    ],
)
def test_each_hand_is_enrolled_by_its_first_visit(visits):
    labels, sessions = zip(*(visit.rstrip("*").split(":", 1) for visit in visits.split()), strict=True)
    assert first_visits(labels, sessions).tolist() == [visit.endswith("*") for visit in visits.split()]


def test_the_times_of_one_sitting_are_not_capture_sessions():
    with pytest.raises(InputError, match="one visit"):
        first_visits([1, 1], ["2024-01-01 10:00:01", "2024-01-01 10:00:09"])
