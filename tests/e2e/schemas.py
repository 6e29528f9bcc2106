"""Fifty schemas, each under the request that a user might send with it."""

import datetime
import json
from typing import Any

import jsonschema
from serving import Server

Schema = dict[str, Any]

BOOLEAN: Schema = {"type": "boolean"}
INTEGER: Schema = {"type": "integer"}
NUMBER: Schema = {"type": "number"}
NULL: Schema = {"type": "null"}
STRING: Schema = {"type": "string"}


def text(longest: int = 30, **keywords: Any) -> Schema:
    return STRING | {"maxLength": longest} | keywords


def formatted(name: str) -> Schema:
    return text(50, format=name)


def between(low: float, high: float, kind: str = "integer") -> Schema:
    return {"type": kind, "minimum": low, "maximum": high}


def array(items: Schema, low: int = 0, high: int = 3) -> Schema:
    return {"type": "array", "items": items, "minItems": low, "maxItems": high}


def optional(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


def record(**properties: Schema) -> Schema:
    return optional(**properties) | {"required": list(properties), "additionalProperties": False}


def enum(*values: Any) -> Schema:
    return {"enum": list(values)}


def reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


POINT = record(x=between(-9, 9), y=between(-9, 9))

SCHEMAS: dict[str, Schema] = {
    "the capital of France": record(capital=STRING),
    "a person's name and age": record(name=STRING, age=INTEGER),
    "the number n, which is 3": {"type": "object", "required": ["n"]},
    "whether the sky is blue": BOOLEAN,
    "the number of days in a week": INTEGER,
    "the value of pi": NUMBER,
    "nothing": NULL,
    "a greeting": text(),
    "a review's sentiment": record(sentiment=enum("positive", "neutral", "negative")),
    "a setting of any type": enum(None, 1.5, "auto", [1, 2], {"on": True}),
    "a city in its own script": enum("東京", "Москва", "Zürich", "🏙"),
    "a piece of awkward text": {"const": 'a "quote", a \\ and a\nline\x01'},
    "keys with odd characters": record(**{'a"b': BOOLEAN, "größe": BOOLEAN, "": NULL}),
    "three fruits": array(text(12), 3, 3),
    "some primes": array(between(2, 97), 1, 6),
    "a two by two matrix": array(array(between(0, 9), 2, 2), 2, 2),
    "a name, a count and a flag": {
        "type": "array",
        "prefixItems": [text(), INTEGER, BOOLEAN],
        "items": False,
        "minItems": 3,
    },
    "an empty list": array(STRING, 0, 0),
    "a temperature below freezing": between(-40, -1),
    "a probability": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    "a position on Earth": record(lat=between(-90, 90, "number"), lon=between(-180, 180, "number")),
    "a multiple of seven": between(100, 999) | {"multipleOf": 7},
    "hours worked, in quarters": between(0.5, 12, "number") | {"multipleOf": 0.25},
    "a password": text(12, minLength=8),
    "a postal code": STRING | {"pattern": r"^\d{5}(-\d{4})?$"},
    "a colour in hexadecimal": record(colour=STRING | {"pattern": "^#[0-9a-f]{6}$"}),
    "a file of Python": text(20, pattern=r"\.py$"),
    "a user name": text(10, minLength=3, pattern="^(?!.*__)[a-z_]+$"),
    "a birthday": record(born=formatted("date")),
    "a meeting": record(title=text(), starts=formatted("date-time")),
    "an email address": record(email=formatted("email")),
    "an identifier": formatted("uuid"),
    "a host's addresses": record(v4=formatted("ipv4"), v6=formatted("ipv6")),
    "a middle name, if any": record(middle={"type": ["string", "null"], "maxLength": 15}),
    "search options": optional(query=text(), limit=between(1, 50), exact=BOOLEAN),
    "one or two flags": optional(a=BOOLEAN, b=BOOLEAN, c=BOOLEAN)
    | {"minProperties": 1, "maxProperties": 2},
    "scores by player": {
        "type": "object",
        "propertyNames": {"pattern": "^[a-z]{2,8}$"},
        "additionalProperties": between(0, 100),
        "minProperties": 1,
        "maxProperties": 3,
    },
    "extension headers": {
        "type": "object",
        "patternProperties": {"^x-[a-z]{1,6}$": text(10), "^n-[a-z]{1,6}$": INTEGER},
        "additionalProperties": False,
        "maxProperties": 2,
    },
    "an order with its lines": record(
        id=INTEGER,
        buyer=record(name=text(), member=BOOLEAN),
        lines=array(record(item=text(15), count=between(1, 9)), 1, 2),
    ),
    "the steps of 2x + 1 = 5": record(steps=array(record(why=text(40)), 1, 2), x=NUMBER),
    "a line between two points": record(start=reference("point"), end=reference("point"))
    | {"$defs": {"point": POINT}},
    "a linked list of two numbers": record(
        value=between(0, 9), next={"anyOf": [NULL, {"$ref": "#"}]}
    ),
    "a folder with no folders in it": reference("folder")
    | {"$defs": {"folder": optional(name=text(8), parent=reference("folder"), files=array(NULL))}},
    "an id, as a number or as text": {"anyOf": [between(1, 999), text(6, minLength=2)]},
    "a circle or a square": {
        "oneOf": [
            record(kind={"const": "circle"}, radius=NUMBER),
            record(kind={"const": "square"}, side=NUMBER),
        ]
    },
    "a phone or an email, not both": optional(phone=text(12), email=formatted("email"))
    | {"oneOf": [{"required": ["phone"]}, {"required": ["email"]}]},
    "a dog, which is a pet": {
        "allOf": [
            optional(name=text(10)) | {"required": ["name"]},
            optional(barks=BOOLEAN) | {"required": ["barks"]},
        ]
    },
    "a digit that is not 1, 2 or 3": between(0, 9) | {"not": enum(1, 2, 3)},
    "a country and its code": record(country=enum("US", "NL"), code=text(8))
    | {
        "if": {"properties": {"country": {"const": "US"}}},
        "then": {"properties": {"code": {"pattern": r"^\d{5}$"}}},
        "else": {"properties": {"code": {"pattern": r"^\d{4} [A-Z]{2}$"}}},
    },
    "a payment by card": optional(card=between(1000, 9999), expiry=formatted("date"))
    | {"dependentRequired": {"card": ["expiry"]}},
}

FORMATS = jsonschema.FormatChecker()
FORMATS.checks("date-time", ValueError)(
    lambda value: not isinstance(value, str) or bool(datetime.datetime.fromisoformat(value).tzinfo)
)


def ask(server: Server, subject: str, **fields: Any) -> Any:
    """The choices of a reply to one of SCHEMAS."""
    schema = {"name": "answer", "strict": True, "schema": SCHEMAS[subject]}
    body = {
        "messages": [{"role": "user", "content": f"Give {subject} as short JSON."}],
        "response_format": {"type": "json_schema", "json_schema": schema},
    }
    return server.post("/v1/chat/completions", **(body | fields))["choices"]


def assert_valid(choice: Any, subject: str) -> None:
    assert choice["finish_reason"] == "stop", choice
    value = json.loads(choice["message"]["content"])
    jsonschema.validate(value, SCHEMAS[subject], format_checker=FORMATS)
