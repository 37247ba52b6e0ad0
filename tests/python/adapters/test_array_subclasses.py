"""Subclasses of ndarray arrive as pickle delivers them."""

import pickle
import subprocess
import sys
from typing import Any

import numpy as np
import numpy.ma.mrecords
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from tests import forged
from tests.forged import Calls, class_named, form, frame, instance, pickle_of_new, pickled, real
from tests.values import assert_same
from tokenwire import Codec, DecodeError, EncodeError, Message

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")
reconstruct = np.empty(0).__reduce__()[0]


class Plain(np.ndarray):
    def __new__(cls, *args):
        raise AssertionError("a receiver runs no constructor")

    def __array_finalize__(self, source):
        self.note = getattr(source, "note", None)


class Extended(np.ndarray):
    """It adds to numpy's state."""

    def __reduce__(self):
        function, args, state = super().__reduce__()
        return function, args, (*state, self.unit)

    def __setstate__(self, state):
        super().__setstate__(state[:-1])
        self.unit = state[-1]


class Wrapping(np.ndarray):
    """It wraps numpy's state."""

    def __reduce__(self):
        function, args, state = super().__reduce__()
        return function, args, (state, vars(self))

    def __setstate__(self, state):
        super().__setstate__(state[0])
        vars(self).update(state[1])


class Called(np.ndarray):
    def __new__(cls, values, unit):
        array = np.asarray(values).view(cls)
        array.unit = unit
        return array

    def __reduce__(self):
        return Called, (np.asarray(self), self.unit)


class PlainMasked(np.ma.MaskedArray):
    pass


class ExtendedMasked(np.ma.MaskedArray):
    def __getstate__(self):
        return (*super().__getstate__(), self.unit)

    def __setstate__(self, state):
        super().__setstate__(state[:-1])
        self.unit = state[-1]


class Readings(Message):
    plain: np.ndarray
    masked: np.ma.MaskedArray


usual = Codec([Readings, Any])
generous = Codec(Any, allow=[Plain, Extended, Wrapping, Called, PlainMasked, ExtendedMasked])


def details(array):
    elements = np.ndarray.view(array, np.ndarray) if isinstance(array, np.ndarray) else array
    found = [type(array), elements, repr(array.dtype), array.flags.fnc, array.flags.writeable]
    found += [getattr(array, name, None) for name in ("unit", "note")]
    if isinstance(array, np.ma.MaskedArray):
        found += [type(array.mask), np.asarray(array.mask), array.baseclass]
        found += [np.asarray(array.fill_value), array.hardmask]
    return found


def assert_arrives_as_by_pickle(codec, sent):
    expected = details(pickle.loads(pickle.dumps(sent)))
    for data in (codec.encode(sent), *(pickled(pickle.dumps(sent, n)) for n in (2, 4, 5))):
        assert_same(details(codec.decode(data)), expected)


GRID = np.arange(6.0).reshape(2, 3)
RECORDS = np.array([(1, 2.5), (3, 4.5)], [("a", "i4"), ("b", "f8")])
NUMPYS = {
    "masked": lambda: np.ma.masked_greater(GRID, 3),
    "nothing masked": lambda: np.ma.array(GRID),
    "a fill value": lambda: np.ma.array([1, 2], mask=[0, 1], fill_value=-1, hard_mask=True),
    "masked in Fortran order": lambda: np.ma.masked_greater(GRID, 3).T,
    "masked with gaps": lambda: np.ma.masked_greater(GRID, 3)[:, ::2],
    "masked 0-d": lambda: np.ma.array(1.5, mask=True),
    "masked objects": lambda: np.ma.array([None, (1,), "a"], object, mask=[0, 1, 0]),
    "masked structures": lambda: np.ma.array(RECORDS, mask=[(0, 1), (0, 0)]),
    "one masked structure": lambda: np.ma.array(RECORDS, mask=[(0, 1), (0, 0)])[0],
    "a masked matrix": lambda: np.ma.array(np.matrix(GRID), mask=GRID > 3),
    "masked records": lambda: np.ma.mrecords.fromarrays([np.ma.masked_equal([1, 2], 2), [3, 4]]),
    "records": lambda: RECORDS.view(np.recarray),
    "records with objects": lambda: np.rec.array([(1, None)], [("a", "i4"), ("b", "O")]),
    "one record": lambda: RECORDS.view(np.recarray)[1],
    "matrix": lambda: np.matrix(GRID).T,
    "characters": lambda: np.char.array(["a", "bc"]),
}


@pytest.mark.parametrize("kind", NUMPYS)
def test_numpys_own_need_no_listing(kind):
    assert_arrives_as_by_pickle(usual, NUMPYS[kind]())


@given(
    numpy_strategies.arrays(
        numpy_strategies.scalar_dtypes().filter(lambda dtype: dtype.isnative),
        numpy_strategies.array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
    st.data(),
)
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_a_masked_array_of_any_dtype(values, data):
    sent = np.ma.array(values, mask=data.draw(numpy_strategies.arrays(bool, values.shape)))
    if data.draw(st.booleans()):
        assert sent.fill_value is not None  # which stores the default
    assert_arrives_as_by_pickle(usual, sent)


def test_the_masked_constant_stays_itself():
    for data in (usual.encode(np.ma.masked), pickled(np.ma.masked)):
        assert usual.decode(data) is np.ma.masked


def test_a_memmap_arrives_as_its_elements(tmp_path):
    sent = np.memmap(tmp_path / "grid", "f8", "w+", shape=3)
    sent[:] = 7
    assert_arrives_as_by_pickle(usual, sent)
    assert usual.decode(usual.encode(sent)).filename is None


def test_one_fits_a_field_of_its_own_class_or_of_ndarray():
    sent = Readings(RECORDS.view(np.recarray), np.ma.masked_greater(GRID, 3))
    assert_same(usual.decode(usual.encode(sent)), sent)


def test_a_receiver_imports_numpys_module_for_it():
    code = """
import sys, typing, tokenwire
print(tokenwire.Codec(typing.Any).decode(sys.stdin.buffer.read()))
"""
    sent = usual.encode(np.ma.masked_equal([1, 2], 2))
    assert subprocess.check_output([sys.executable, "-c", code], input=sent) == b"[1 --]\n"


@pytest.mark.parametrize("dtype", ["f8", "O"])
@pytest.mark.parametrize("cls", [Plain, Extended, Wrapping, Called, PlainMasked, ExtendedMasked])
def test_a_programs_own_travels_if_it_is_allowed(cls, dtype):
    values = GRID.astype(dtype).T
    sent = (np.ma.array(values, mask=GRID.T > 3) if "Masked" in cls.__name__ else values).view(cls)
    sent.unit = sent.note = "m"
    assert_arrives_as_by_pickle(generous, sent)
    with pytest.raises(EncodeError, match=f"{cls.__name__} is not an allowed class"):
        usual.encode(sent)
    for data in (generous.encode(sent), pickled(sent)):
        with pytest.raises(DecodeError, match=f"TOKENWIRE_ALLOW={__name__}.{cls.__name__}"):
            usual.decode(data)


def test_no_constructor_of_numpys_is_given_a_senders_arguments(tmp_path):
    args = (str(tmp_path / "made"), "u1", "w+", 0, (1,))
    for data in (
        pickled(Calls(np.memmap, *args)),
        pickled(pickle_of_new(np.memmap, args)),
        pickled([np.memmap]),
        pickled(pickle_of_new(Plain, ((2**20,),))),
        frame(instance("numpy.memmap", {"call": list(args)})),
        frame(class_named("numpy.memmap")),
    ):
        with pytest.raises(DecodeError, match=r"refused|as a value|expected ndarray"):
            generous.decode(data)
    assert not list(tmp_path.iterdir())


def test_numpy_is_never_given_too_few_objects():
    short = (1, (1000,), np.dtype("O"), False, [None])
    for cls, state in ((Extended, (*short, "m")), (Wrapping, (short, {})), (Plain, short)):
        with pytest.raises(DecodeError, match="items do not fit its shape"):
            generous.decode(pickled(Calls(reconstruct, cls, (0,), b"b", state=state)))
    with pytest.raises(DecodeError, match="items do not fit its shape"):
        generous.decode(frame(instance(f"{__name__}.Wrapping", {"state": real((short, {}))})))


def masked(data, mask, fill=None):
    return instance("numpy.ma.MaskedArray", {"data": data, "mask": mask, "fill_value": fill})


def test_a_mask_and_a_fill_value_must_be_in_the_frame_and_fit():
    ones, mask = real(np.ones(2)), real(np.zeros(2, bool))
    wide = np.empty(0, [("text", "S1000000")])
    for value, reason in [
        (masked(ones, real(np.zeros(1, bool))), "a mask of the same shape"),
        (masked(ones, ones), "another dtype"),
        (masked(ones, mask, real(np.ones(2))), "cannot reshape"),
        (masked(real(wide), real(np.ma.getmaskarray(wide))), "expected ndarray"),
        (
            [masked(ones, form(forged.SHARED, 1, mask)), masked(ones, form(forged.REF, 1))],
            "used before",
        ),
    ]:
        with pytest.raises(DecodeError, match=reason):
            usual.decode(frame(value))
