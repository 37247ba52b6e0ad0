"""pydantic's models and attrs' classes."""

import dataclasses
import decimal
import enum
import functools
import pickle
from typing import Annotated, Any, Generic, TypeVar

import attrs
import pydantic
import pytest
from pydantic import BaseModel, Field

from tests.forged import pickled
from tokenwire import Codec, DecodeError, EncodeError, Message

T = TypeVar("T")


class Stop(enum.Enum):
    EOS = 1


@dataclasses.dataclass
class Span:
    start: int


class Sampling(BaseModel, frozen=True):
    temperature: float = Field(1.0, ge=0, alias="t")

    @pydantic.field_validator("temperature")
    @classmethod
    def halve(cls, value):
        return value / 2


class Page(BaseModel, Generic[T]):
    items: list[T]


class Prompt(BaseModel, extra="allow", use_enum_values=True):
    sampling: Sampling
    at: pydantic.AwareDatetime
    url: pydantic.HttpUrl
    key: pydantic.SecretStr
    stop: Stop
    page: Page[Span]
    ids: pydantic.RootModel[list[int]]
    seed: int = None
    budget: pydantic.ByteSize = Field(0, gt=0)
    price: decimal.Decimal = 0.5
    follows: "Prompt | None" = None
    _hits: int = 0

    @functools.cached_property
    def printer(self):
        return print


def prompt():
    sent = Prompt(
        sampling={"t": 1},
        at="2026-01-02T03:04:05+02:00",
        url="https://example.invalid/a",
        key="k",
        stop=1,
        page={"items": [{"start": 1}]},
        ids=[1],
        note=("an", "extra"),
    )
    sent._hits = 3
    return sent.model_copy(update={"follows": sent, "budget": pydantic.ByteSize(7)})


@attrs.frozen(cache_hash=True)
class Weights:
    scale: Annotated[float, Field(gt=0)] = attrs.field(converter=lambda value: value / 2)
    sampling: Sampling | None = None


@attrs.define(slots=False, frozen=True, cache_hash=True)
class Loose:
    _name: str


class Job(Message):
    prompts: list[Prompt]
    weights: Weights | Loose | None = None


def test_to_annotate_with_a_model_allows_it_and_no_validator_runs_again():
    codec, sent = Codec(Job), Job([prompt(), prompt()], Weights(1.0, Sampling()))
    assert sent.prompts[0].printer
    got = codec.decode(codec.encode(sent))
    assert got == sent
    first = got.prompts[0]
    assert (first.sampling.temperature, got.weights.scale, first._hits) == (0.5, 0.5, 3)
    assert first.model_fields_set == sent.prompts[0].model_fields_set
    assert repr(first) == repr(sent.prompts[0])


@pytest.mark.parametrize("sent", [Weights(1.0), Loose("a")], ids=type)
def test_a_cached_hash_stays_behind(sent):
    codec = Codec(type(sent))
    assert {sent: 1}[codec.decode(codec.encode(sent))] == 1


def test_a_model_that_no_annotation_names_must_be_listed_and_then_allows_its_own_fields():
    sent = Weights(1.0, Sampling())
    with pytest.raises(EncodeError, match="Weights is not an allowed class"):
        Codec(Any).encode(sent)
    for frame in (Codec(Any, allow=[Weights]).encode(sent), pickled(pickle.dumps(sent))):
        assert Codec(Any, allow=[Weights]).decode(frame) == sent
        with pytest.raises(DecodeError, match="Weights"):
            Codec(Any).decode(frame)


@pytest.mark.parametrize(
    ("sent", "error"),
    [
        (Sampling.model_construct(t="hot"), r"Sampling\.temperature: expected float, got str"),
        (Sampling.model_construct(t=-1.0), r"Sampling\.temperature: expected float >= 0"),
        (Page[int].model_construct(items=["x"]), r"items\[0\]: expected int"),
        (Weights(-2), r"Weights\.scale: expected float > 0"),
    ],
)
def test_a_strict_codec_checks_the_fields_at_both_ends(sent, error):
    with pytest.raises(EncodeError, match=error):
        Codec(type(sent)).encode(sent)
    with pytest.raises(DecodeError, match=error):
        Codec(type(sent)).decode(Codec(type(sent), strict=False).encode(sent))


def model(extra="ignore", **fields):
    return pydantic.create_model("Edited", __config__={"extra": extra}, **fields)


def slotted(slots=True, **fields):
    def field(kind, default):
        return attrs.field(type=kind, default=attrs.NOTHING if default is ... else default)

    return attrs.make_class("Edited", {n: field(*f) for n, f in fields.items()}, slots=slots)


def across(value, cls):
    return Codec(cls).decode(Codec(type(value)).encode(value))


@pytest.mark.parametrize("make", [model, slotted, functools.partial(slotted, False)])
def test_fields_are_matched_by_name(make):
    old, new = make(a=(int, ...), b=(int, 2)), make(c=(int, 3), a=(int, 0))
    assert across(old(a=1, b=5), new) == new(a=1)
    assert across(new(a=1, c=5), old) == old(a=1)
    with pytest.raises(DecodeError, match=r"Edited\.d is required"):
        across(old(a=1), make(d=(int, ...)))
    with pytest.raises(DecodeError, match=r"Edited\.a: expected str, got int"):
        across(old(a=1), make(a=(str, ...)))


def test_an_unknown_field_follows_the_models_rule_for_extras():
    sent = model(a=(int, ...))(a=1)
    assert across(sent, model("allow")).model_extra == {"a": 1}
    assert across(model("allow")(a=1), model("allow", a=(int, 0))).model_dump() == {"a": 1}
    with pytest.raises(DecodeError, match="Edited forbids the extra field 'a'"):
        across(sent, model("forbid"))


def test_a_dataclass_that_is_only_listed_gets_its_new_fields_defaults():
    def across(*fields):
        old, new = (dataclasses.make_dataclass("Listed", f) for f in (["a"], fields))
        return Codec(Any, allow=[new]).decode(Codec(Any, allow=[old]).encode(old(1)))

    assert vars(across("a", ("b", list, dataclasses.field(default_factory=list)))) == {
        "a": 1,
        "b": [],
    }
    with pytest.raises(DecodeError, match=r"Listed\.b is required"):
        across("a", "b")


def test_a_pydantic_dataclass_has_the_default_and_the_constraint_of_its_field():
    @pydantic.dataclasses.dataclass
    class Edited:
        count: int = Field(3, ge=0)

    assert across(dataclasses.make_dataclass("Edited", [])(), Edited) == Edited(3)
    with pytest.raises(DecodeError, match=r"Edited\.count: expected int >= 0"):
        across(dataclasses.make_dataclass("Edited", [("count", int)])(-1), Edited)
