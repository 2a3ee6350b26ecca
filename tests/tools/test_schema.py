"""Names, schemas and arguments."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infinity_daemon.core.values import parse_json
from infinity_daemon.tools.arguments import ArgumentChecker
from infinity_daemon.tools.schema import alias, portable
from tests.tools.seeded import seeded

any_text = st.text(st.characters(exclude_categories=()) | st.sampled_from("a1_-.\n\ud83d"), max_size=80)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)


def shape(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@seeded
@given(any_text)
def test_an_alias_is_fit_for_any_provider_and_is_its_own_alias(name):
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", alias(name))
    assert alias(alias(name)) == alias(name)


def test_aliases_are_readable_stable_and_distinct():
    assert alias("read-file_2") == "read-file_2"
    assert re.fullmatch("files_read_[0-9a-f]{6}", alias("files.read"))
    names = ["a.b", "a/b", "a_b", "x" * 70 + "1", "x" * 70 + "2"]
    assert len({alias(name) for name in names * 2}) == len(names)


def test_wrong_arguments_are_described_briefly_with_their_place():
    check = ArgumentChecker(shape(["to"], sizes={"type": "array", "items": {"type": "integer"}})).problem
    assert check({"to": 1, "sizes": [1]}) is None
    assert '"to" is a required property' in check({})
    assert "sizes.1: " in check({"to": 1, "sizes": [1, "x"]})
    assert len(check({"sizes": ["x" * 10_000] * 1_000})) < 2_000


@pytest.mark.parametrize("schema", [{"type": "thing"}, {"properties": 3}, {"$ref": "#/$defs/missing"}])
def test_an_invalid_schema_is_refused(schema):
    with pytest.raises(ValueError, match="its schema is invalid"):
        ArgumentChecker(schema)


def test_a_schema_cannot_refer_to_a_file(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    with pytest.raises(ValueError, match="its schema is invalid"):
        ArgumentChecker({"$ref": other.as_uri()})


def test_arrays_get_items_and_a_root_reference_is_followed():
    schema = {"$ref": "#/$defs/a", "$defs": {"a": shape(["type"], type={"type": ["array", "null"]})}}
    offered = portable(schema)
    assert offered["properties"] == {"type": {"type": ["array", "null"], "items": {}}}
    assert offered["required"] == ["type"]
    assert "$ref" not in offered
    assert "items" not in str(schema)


@pytest.mark.parametrize("combiner", ["anyOf", "oneOf"])
def test_a_union_at_the_root_still_offers_every_branch(combiner):
    branches = [shape(["kind", key], kind={"const": key}, **{key: {"type": "integer"}}) for key in ("radius", "side")]
    offered = portable({combiner: branches})
    assert offered["type"] == "object"
    assert combiner not in offered
    assert [ArgumentChecker(offered).problem({"kind": key, key: 1}) for key in ("radius", "side")] == [None, None]


@seeded
@given(any_json)
def test_json_from_outside_can_always_be_stored_and_sent(value):
    parsed = parse_json(json.dumps(value))
    assert parse_json(json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()) == parsed


@seeded
@given(st.binary(max_size=20) | st.text('[]{}":,1e-\\ud8', max_size=20))
def test_anything_that_is_not_json_is_a_value_error(data):
    with suppress(ValueError):
        assert parse_json(json.dumps(value := parse_json(data))) == value


@pytest.mark.parametrize("depth", [70, 100_000])
def test_nesting_is_limited(depth):
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        parse_json("[" * depth + "]" * depth)
