"""Schemas that a provider would refuse."""

import copy
import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infinity_daemon.models.encoders.schemas import for_claude, for_gemini, portable

ADAPTERS = (portable, for_claude, for_gemini)


def arguments(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize("adapt", ADAPTERS)
def test_an_ordinary_schema_is_left_alone(adapt):
    schema = arguments(id={"type": "string", "pattern": "^[a-z]+$"}, pattern={"type": "integer", "minimum": 1})
    assert adapt(schema) == schema


def test_old_drafts_become_the_current_one():
    pair = {"type": "array", "items": [{"type": "number", "minimum": 0, "exclusiveMinimum": True}]}
    adapted = portable({"$schema": "http://json-schema.org/draft-04/schema#", **arguments(pair=pair)})
    assert adapted == arguments(
        pair={"type": "array", "items": {}, "prefixItems": [{"type": "number", "exclusiveMinimum": 0}]}
    )


def test_what_might_be_refused_moves_into_the_description():
    adapted = portable(arguments(name={"type": "string", "description": "Who.", "pattern": "(?!x)", "required": True}))
    assert adapted == arguments(name={"type": "string", "description": 'Who. (pattern: "(?!x)"; required: true)'})


def test_claude_reads_about_an_oddly_named_argument():
    adapted = for_claude(arguments(**{"filter[name]": {"type": "string"}, "page": {"type": "integer"}}))
    assert list(adapted["properties"]) == ["page"]
    assert "filter[name]" in adapted["description"]


def test_gemini_gets_no_references_and_one_type_each():
    node = arguments(
        kind={"const": "leaf"}, size={"type": ["integer", "null"], "enum": [1]}, next={"$ref": "#/$defs/n"}
    )
    adapted = for_gemini({**arguments(tree={"$ref": "#/$defs/n"}), "$defs": {"n": node}, "additionalProperties": False})
    assert adapted == arguments(
        tree=arguments(
            kind={"type": "string", "enum": ["leaf"]},
            size={"type": "integer", "nullable": True, "description": "(enum: [1])"},
            next={"type": "object"},
        )
    )


def test_references_that_multiply_stay_small():
    levels = {str(n): arguments(**{key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefgh"}) for n in range(30)}
    assert len(json.dumps(for_gemini({**arguments(top={"$ref": "#/$defs/0"}), "$defs": levels}))) < 100_000


KEYWORDS = st.sampled_from(
    ["type", "items", "properties", "anyOf", "allOf", "oneOf", "enum", "required", "$ref", "not"]
)
LEAVES = st.sampled_from([None, True, 1, "array", "null", "#", "#/properties", "#/properties/x/enum", "#/properties/x"])
ANYTHING = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4)
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(ANYTHING)
def test_any_schema_comes_out_valid_and_the_original_is_untouched(anything):
    schema = arguments(x=anything)
    before = copy.deepcopy(schema)
    for adapt in ADAPTERS:
        jsonschema_rs.meta.validate(adapt(schema))
    assert schema == before
