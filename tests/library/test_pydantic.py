"""A Message as a pydantic type, and as a FastAPI body and response."""

import array
from collections.abc import Iterable
from typing import Annotated

import msgspec
import pytest
from fastapi import Body, FastAPI
from fastapi.testclient import TestClient
from openapi_spec_validator import validate
from pydantic import BaseModel, TypeAdapter

from tokenwire import Message, Modality, MooncakeMMUrlItem

from .own_messages import Box, Color, Job, Note, Part

LEAST = {"job_name": "a", "ids": [1, 2]}

app = FastAPI()


@app.post("/echo")
def echo(job: Annotated[Job, Body()]) -> Job:
    assert type(job) is Job
    return job


client = TestClient(app)


def test_fields_that_are_left_out_take_their_defaults():
    first, second = (TypeAdapter(Job).validate_python(LEAST) for _ in range(2))

    assert first == Job(name="a", ids=array.array("q", [1, 2]), id=first.id)
    assert first.id != second.id
    assert first.weights is not second.weights


def test_nested_types_survive_json():
    job = Job(
        name="a",
        ids=array.array("q", [7]),
        color=Color.RED,
        part=Part(data=b"\xff\x00", parts=[Part(data=b"")]),
        either=Note(text="x"),
        box=Box(2),
        weights={3: 0.5},
        items=[MooncakeMMUrlItem("http://example.invalid/a.png", Modality.IMAGE)],
    )
    adapter = TypeAdapter(Job)

    assert adapter.validate_json(adapter.dump_json(job, warnings="error")) == job
    assert adapter.validate_python(job) is job


def test_a_message_can_be_a_field_of_a_model():
    class Outer(BaseModel):
        notes: list[Note]

    assert Outer.model_validate({"notes": [{"text": "x"}]}).notes == [Note(text="x")]


def test_a_body_comes_back_as_a_response_with_bytes_in_base64():
    answer = client.post("/echo", json=LEAST | {"part": {"data": "/wA="}}).json()

    assert answer["part"] == {"data": "/wA=", "parts": []}
    assert (answer["ids"], answer["retries"], answer["color"]) == ([1, 2], 3, "blue")


@pytest.mark.parametrize(
    ("body", "place", "kind"),
    [
        ({"ids": []}, ["job_name"], "missing"),
        (LEAST | {"retries": "many"}, ["retries"], "int_parsing"),
        (LEAST | {"ids": [2**63]}, ["ids", 0], "less_than"),
        (LEAST | {"mode": "slow"}, ["mode"], "literal_error"),
        (LEAST | {"part": {"data": "", "parts": [{}]}}, ["part", "parts", 0, "data"], "missing"),
        (LEAST | {"part": {"data": "!"}}, ["part", "data"], "value_error"),
    ],
)
def test_a_bad_body_is_a_422_that_names_the_field(body, place, kind):
    response = client.post("/echo", json=body)

    assert response.status_code == 422
    assert [(e["loc"], e["type"]) for e in response.json()["detail"]] == [(["body", *place], kind)]


def test_the_openapi_document_has_defaults_and_required_fields():
    document = app.openapi()
    validate(document)

    jobs = [s for name, s in document["components"]["schemas"].items() if name.startswith("Job")]
    assert jobs
    for job in jobs:
        assert job["required"] == ["job_name", "ids"]
        assert job["properties"]["retries"]["default"] == 3
        assert "default" not in job["properties"]["id"]


class Ask(Message):
    text: str


class Told(Message):
    text: str
    seed: int | msgspec.UnsetType = msgspec.UNSET
    ids: Iterable[int] = ()


def test_a_union_takes_the_member_that_is_named_or_that_has_all_the_fields():
    read = TypeAdapter(Ask | Told).validate_python
    assert read({"text": "a"}) == Ask("a")
    assert read({"text": "a", "$type": "Told"}) == Told("a")
    assert read({"text": "a", "seed": 1}) == Told("a", 1)


def test_an_unset_field_is_left_out_and_an_iterable_is_read_at_once():
    adapter = TypeAdapter(Told)
    told = adapter.validate_python({"text": "a", "ids": [1]})
    assert (told, adapter.dump_json(told)) == (Told("a", ids=[1]), b'{"text":"a","ids":[1]}')
