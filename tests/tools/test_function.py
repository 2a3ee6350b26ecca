import enum
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from infinity_daemon import Image, ToolContext, ToolError, ToolResult, tool

CONTEXT = ToolContext(None, ("s", "s.1"), sender=None)
IMAGE = Image(media_type="image/png", data="AAAA")


class Size(enum.Enum):
    SMALL = "small"


class Parcel(BaseModel):
    size: Size
    due: date


async def run(made, **arguments):
    return await made.execute_synchronous(arguments, "call_1", None, CONTEXT)


def test_types_are_the_schema_and_the_docstring_is_the_description():
    @tool
    def scale(grams: list[int], factor: Annotated[float, Field(gt=0, description="2 doubles.")] = 2):
        """Scale a recipe.

        Weights are in grams.
        """
        return factor

    assert (scale.name, scale.description) == ("scale", "Scale a recipe.\n\nWeights are in grams.")
    assert scale.parameters == {
        "type": "object",
        "properties": {
            "grams": {"type": "array", "items": {"type": "integer"}},
            "factor": {"type": "number", "exclusiveMinimum": 0, "default": 2, "description": "2 doubles."},
        },
        "required": ["grams"],
        "additionalProperties": False,
    }
    assert scale([], 3) == 3


async def test_a_field_can_be_given_as_the_default():
    @tool
    def scale(factor: float = Field(2, description="2 doubles.")):
        return factor

    assert scale.parameters["properties"]["factor"].get("description") == "2 doubles."
    assert await run(scale) == "2"


async def test_arguments_arrive_as_their_types_and_the_context_is_filled_in():
    @tool
    async def ship(parcel: Parcel, context: ToolContext, *, schema: Literal["a"] = "a", _json: str | None = None):
        return f"{parcel.size.name} {parcel.due:%b} {context.thread_id} {schema} {_json}"

    assert list(ship.parameters["properties"]) == ["parcel", "schema", "_json"]
    assert await run(ship, parcel={"size": "small", "due": "2030-01-07"}) == "SMALL Jan s.1 a None"


@pytest.mark.parametrize(("arguments", "named"), [({}, "due"), ({"due": "soon"}, "due"), ({"dew": 1}, "dew")])
async def test_wrong_arguments_are_named(arguments, named):
    @tool
    def ship(due: date): ...

    with pytest.raises(ToolError, match=f" {named}: "):
        await run(ship, **arguments)


@pytest.mark.parametrize(
    ("value", "result"),
    [
        ("text", "text"),
        (None, "Done."),
        (0, "0"),
        ({"é": [True]}, '{"é":[true]}'),
        (Parcel(size="small", due="2030-01-07"), '{"size":"small","due":"2030-01-07"}'),
        (range(2), '"range(0, 2)"'),
        (ToolResult(text="No.", error=True), ToolResult(text="No.", error=True)),
        (IMAGE, ToolResult(images=[IMAGE])),
    ],
)
async def test_any_value_becomes_a_result(value, result):
    assert await run(tool(lambda: value)) == result


@pytest.mark.parametrize("value", [["caf\udce9.txt"], b"caf\xe9", {"name": b"caf\xe9"}], ids=repr)
async def test_a_value_with_invalid_text_in_it_is_still_a_result(value):
    assert "caf" in await run(tool(lambda: value))


async def test_a_bound_method_is_a_tool_with_its_own_resources():
    class Shop:
        stock = 7

        async def count(self, item: str):
            return f"{self.stock} {item}"

    assert await run(tool(Shop().count), item="pears") == "7 pears"


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ({}, set()),
        ({"read_only": True}, {"repeatable"}),
        ({"idempotent": True, "destructive": True}, {"repeatable", "destructive"}),
        ({"passive": True}, {"is_passive"}),
    ],
)
async def test_a_tool_is_unsafe_to_repeat_unless_it_is_marked(marks, expected):
    made = tool(name="other", **marks)(lambda: None)
    assert {mark for mark in ("repeatable", "destructive", "is_passive") if getattr(made, mark)} == expected
    assert made.name == "other"
    assert bool(await made.approval({})) == made.destructive


@pytest.mark.parametrize(
    ("function", "cure"),
    [(lambda *args: 0, "named arguments"), (lambda **more: 0, "named arguments"), (lambda: (yield), "Add `async`")],
)
def test_a_function_that_a_model_cannot_call_is_refused(function, cure):
    with pytest.raises(TypeError, match=cure):
        tool(function)


class Shop:
    def __init__(self, markup):
        self.markup = markup

    @tool(read_only=True)
    def price(self, cost: int, context: ToolContext) -> int:
        """What we ask."""
        return cost + self.markup

    @tool(associative=False)
    async def sales(self):
        yield self.markup

    @tool
    @classmethod
    def kind(cls) -> str:
        return cls.__name__

    @tool
    @staticmethod
    def double(number: int) -> int:
        return 2 * number


class Outlet(Shop):
    @tool
    def price(self, cost: int, context: ToolContext) -> int:
        return super().price(cost, context) - 1


async def test_a_method_is_a_tool_of_its_instance():
    cheap, dear = Shop(1), Shop(100)
    assert list(cheap.price.parameters["properties"]) == ["cost"]
    assert (cheap.price.description, cheap.price.repeatable) == ("What we ask.", True)
    assert [await run(shop.price, cost=5) for shop in (cheap, dear, Outlet(10))] == ["6", "105", "14"]
    assert cheap.price is cheap.price
    assert cheap.price(5, CONTEXT) == 6
    assert [event async for event in dear.sales.stream({}, "call_1", CONTEXT)] == ["100"]
    assert not dear.sales.associative


async def test_class_methods_and_static_methods_are_tools_and_an_unbound_method_says_what_is_wrong():
    assert await run(Outlet.kind) == "Outlet"
    assert await run(Shop(0).double, number=2) == "4"
    with pytest.raises(ToolError, match="from an instance"):
        await run(Shop.price, cost=5)
