"""The generated OpenAPI against a validator, and against SGLang's own FastAPI document."""

import importlib.metadata
import json

import jsonschema
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from .tokenwire_c import ROOT, Schema, read_frames

RELEASES = sorted(path.stem for path in (ROOT / "schemas").glob("*.json"))


@pytest.mark.parametrize("release", RELEASES)
def test_the_document_is_valid_openapi(release):
    document = Schema(release).openapi()

    OpenAPIV31SpecValidator(document).validate()
    assert {"TokenizedGenerateReqInput", "MooncakeMMUrlItem"} < set(
        document["components"]["schemas"]
    )


def test_real_messages_fit_their_json_schemas():
    schema = Schema("0.5.18")
    for frame in read_frames(ROOT / "tests/fixtures/0.5.18-pickle-sample.frames"):
        printed = schema.decode(frame).json()
        jsonschema.validate(printed, schema.json_schema(printed["$type"]))


def meaning(node, components):
    """A schema without the differences of spelling that docs/schemas.md lists."""
    if isinstance(node, list):
        return [meaning(item, components) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        node = components[node["$ref"].rpartition("/")[2]] | node
    ignored = ("$ref", "title", "description", "format", "contentEncoding", "contentMediaType")
    result = {key: meaning(item, components) for key, item in node.items() if key not in ignored}
    if "properties" in node:
        result["properties"] = {n: meaning(p, components) for n, p in node["properties"].items()}
    if "const" in result:
        result["enum"] = [result.pop("const")]
    if result.get("default", 0) in (None, [], {}):
        del result["default"]
    for key in result.keys() & {"anyOf", "enum"}:
        result[key] = sorted(result[key], key=lambda item: json.dumps(item, sort_keys=True))
    return result


@pytest.mark.filterwarnings("ignore:Duplicate Operation ID")
def test_it_agrees_with_sglang_on_fields_types_defaults_and_required_lists():
    from sglang.srt.entrypoints.http_server import app

    theirs = app.openapi()["components"]["schemas"]
    ours = Schema(importlib.metadata.version("sglang")).openapi()["components"]["schemas"]
    shared = [
        name for name in ours.keys() & theirs.keys() if "rid" in ours[name].get("properties", ())
    ]

    assert len(shared) > 20
    for name in sorted(shared):
        assert meaning(ours[name], ours) == meaning(theirs[name], theirs), name
