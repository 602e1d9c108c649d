import pytest

from fastlbp.datasets.labels import labelled, name_key, plain_name


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("Zoe\u0308", "Zoë"),
        ("p\uff11\uff12", "p12"),
        ("\ufeff Ann\u00a0 Lee\u200e", "Ann Lee"),
        ("\uff76\uff9e", "\u30ac"),
        ("\u0639\u0644\u06cc\u200c\u0631\u0636\u0627", "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"),
        ("1²", "1²"),
    ],
)
def test_a_name_has_one_plain_form(typed, plain):
    assert plain_name(typed) == plain_name(plain) == plain
    assert name_key(typed) == name_key(plain.upper())


def test_labels_that_are_one_name_are_one_identity():
    names = ["Zoë", "ZOE\u0308", "Zoe", "12", "\uff11\uff12", "\u06f1\u06f2", "1²"]
    assert labelled(None, names, [], [{}] * 7).labels.tolist() == ["Zoë", "Zoë", "Zoe", "12", "12", "12", "1²"]
