import sys
import time
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pytest

import fastlbp
from fastlbp import LOBP, InputError, evaluate, extract, load_dataset, open_features
from fastlbp.methods.histogram import BlockMethod
from tests.cli.running import document, refusal

MODULE = """
from dataclasses import dataclass

import fastlbp


def thumbnail(image):
    return image[::{step}, ::{step}] - image.mean()


@dataclass(frozen=True, kw_only=True)
class Rows(fastlbp.Method):
    Every: int = {step}

    def describe(self, image):
        return image[:: self.Every].mean(axis=1)


class Signs(fastlbp.BOCV):
    def binarise(self, responses):
        return responses > {step} / 1000


def code(image):
    return (image[:, 1:] > image[:, :-1])[None, ::{step}, ::{step}]
"""


@pytest.fixture(scope="module")
def data(palm_folder):
    return load_dataset(palm_folder)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    def write(step):
        sys.modules.pop("mine", None)
        (tmp_path / "mine.py").write_text(MODULE.format(step=step))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    sys.modules.pop("mine", None)


@dataclass(frozen=True, kw_only=True)
class Levels(BlockMethod):
    bins: ClassVar[int] = 32
    offset: int = 0

    def pixel_codes(self, images):
        assert len(images)
        return images.astype(int) // 8 + self.offset


@pytest.mark.parametrize("offset", [-40, 32, 10**9])
def test_a_code_outside_the_bins_is_refused(data, offset):
    with pytest.raises(InputError, match="outside the 32 bins"):
        Levels(offset=offset).transform(data.images())


def test_no_batch_is_empty(data):
    assert Levels().transform(data.images()[:0]).shape == (0, 512)
    assert [extract(data, Levels()).computed for _ in range(2)] == [60, 0]


def test_a_subclass_does_not_get_its_parent_s_cached_features(data):
    class Inverted(LOBP):
        def _encode(self, images):
            return super()._encode(255 - images)

    extract(data, LOBP())
    np.testing.assert_array_equal(extract(data, Inverted()).features[Inverted()], LOBP().transform(255 - data.images()))


@pytest.mark.parametrize("name", ["thumbnail", "Rows", "Signs", "code"])
def test_an_edit_is_computed_again_and_the_file_scores_without_the_code(data, write_module, tmp_path, name):
    command = "verify", data.root, "--method", f"mine:{name}"
    write_module(8)
    first, again = document(*command), document(*command)
    write_module(4)
    edited = document(*command)
    assert [run["dataset"]["computed"] for run in (first, again, edited)] == [60, 0, 60]
    assert first["results"] == again["results"] != edited["results"]
    document("extract", *command[1:], "-o", "mine.h5")
    search = "search", data.paths[7], "--gallery", "mine.h5"
    assert document(*search, *command[2:])["results"][0]["candidates"][0]["image"] == data.names[7]

    (tmp_path / "mine.py").unlink()
    del sys.modules["mine"]
    (stored,) = document("verify", "mine.h5")["results"]
    assert stored | {"options": ""} == edited["results"][0] | {"options": ""}
    assert "module:Name" in refusal(*search)


def test_its_parameters_can_be_set_and_its_errors_are_named(data, write_module):
    write_module(8)
    assert document("verify", data.root, "--method", "mine:Rows", "--set", "every=2")["results"][0]["parameters"] == {
        "Every": 2
    }
    assert "has no 'rows'" in refusal("verify", data.root, "--method", "mine:rows")
    assert "cannot be imported" in refusal("verify", data.root, "--method", "absent:Rows")


def test_a_plain_function_is_a_method(data, tmp_path):
    def columns(image):
        return image.mean(axis=0)

    (result,) = evaluate(data, columns).results
    assert (result.name, result.metric) == ("columns", "euclidean")
    assert result.eer == fastlbp.verify(data.images().mean(axis=1), data.labels, metric="euclidean").eer
    extract(data, columns, out=tmp_path / "f.h5").close()
    with open_features(tmp_path / "f.h5") as stored:
        np.testing.assert_array_equal(stored.features[columns][:], data.images().mean(axis=1))
    with pytest.raises(InputError, match="closed"):
        stored.features[columns][:]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: None, "numbers"),
        (lambda x: x[x > 128], "length|as many"),
        (lambda x: x * np.nan, "NaN"),
        (np.histogram, "unequal sizes"),
        (lambda x: [x[0], x[1, :9]], "unequal sizes"),
    ],
)
def test_a_function_that_gives_no_features_is_refused(data, function, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(data, function)


def slowly_into(buffer, values):
    """Another thread has time to write over the buffer before it is returned."""
    part = buffer[: values.size].reshape(values.shape)
    part[:] = values
    time.sleep(0.001)
    return part


def reusing_methods(store):
    """A method with each hook, all of which hand their results to `store`."""

    class Described(fastlbp.Method):
        def describe(self, image):
            return store(image[::8, ::8])

    class Transformed(fastlbp.Method):
        def transform(self, images):
            return store(images[:, ::8, 0])

    class Coded(Levels):
        def _codes(self, images):
            return store(images // 8)

    class Bits(fastlbp.BOCV):
        def _bits(self, responses):
            return store(responses > 0)

    return [lambda image: store(image[::8, ::8]), Described(), Transformed(), Coded(), Bits()]


def test_a_method_may_reuse_its_buffer(data):
    fastlbp.set_num_threads(2)
    for number, plain in enumerate(reusing_methods(np.array)):
        reusing = reusing_methods(partial(slowly_into, np.zeros(1 << 20, np.uint8)))[number]
        right, rows = (extract(data, method, cache=False).features[method] for method in (plain, reusing))
        assert rows.tobytes() == right.tobytes() and len({row.tobytes() for row in rows}) == 60


@pytest.mark.parametrize(
    ("parent", "hook"),
    [
        (LOBP, "describe"),
        (LOBP, "filters"),
        (LOBP, "orientation"),
        (LOBP, "_codes"),
        (fastlbp.HOG, "pixel_codes"),
        (fastlbp.LBP, "codes"),
        (fastlbp.BOCV, "describe"),
    ],
)
def test_a_hook_that_would_never_be_called_is_refused(data, parent, hook):
    method = type("Mine", (parent,), {hook: lambda self, *arguments: np.zeros(3)})()
    with pytest.raises(InputError, match=rf"Mine defines {hook}\(\)"):
        evaluate(data, method)


@pytest.mark.parametrize("parent", [LOBP, fastlbp.HOG])
def test_the_bins_of_a_built_in_kernel_cannot_be_changed(parent):
    with pytest.raises(InputError, match="cannot change the bins"):
        type("Mine", (parent,), {"bins": 4, "__module__": __name__})


def test_objects_that_differ_outside_their_fields_are_not_taken_for_one(data):
    class Thumbnail(fastlbp.Method):
        def __init__(self, step):
            self.step = step

        def describe(self, image):
            return image[:: self.step, :: self.step]

    with pytest.raises(InputError, match="cannot be told apart"):
        evaluate(data, [Thumbnail(8), Thumbnail(32)])
