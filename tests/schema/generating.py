"""Generators of schemas and values: small ones to compare verdicts on, and hostile ones."""

import json

from hypothesis import strategies as st

BASE = "https://example.invalid/s/"
#: Each way to point to the definition with a number.
REFERENCES = {
    "pointer": lambda n: {"$ref": f"#/$defs/d{n}"},
    "escaped pointer": lambda n: {"$ref": f"#/%24defs/d{n}"},
    "dot": lambda n: {"$ref": f".#/$defs/d{n}"},
    "up and down": lambda n: {"$ref": f"../s/#/$defs/d{n}"},
    "absolute": lambda n: {"$ref": f"{BASE}#/$defs/d{n}"},
    "anchor": lambda n: {"$ref": f"#d{n}"},
    "dynamic": lambda n: {"$dynamicRef": f"#e{n}"},
    "id": lambda n: {"$ref": f"r{n}"},
    "beside a keyword": lambda n: {"$ref": f"#/$defs/d{n}", "maxLength": 10**9},
}


def linked(length, link, end):
    """Each definition is ``link(number of the next)``, and the last is ``end``."""
    definitions = {}
    for n, part in enumerate([*(link(n + 1) for n in range(length)), end]):
        definitions[f"d{n}"] = {"$anchor": f"d{n}", "$dynamicAnchor": f"e{n}", **part}
        definitions[f"r{n}"] = {"$id": f"r{n}", "$ref": f"{BASE}#/$defs/d{n}"}
    return {"$id": BASE, "$defs": definitions, "$ref": "#/$defs/d0"}


_SCALARS = [None, True, 0, 1, 1.0, 2.5, -3, "", "a", "ab", "b1"]
_ASSERTIONS = [
    *({"type": kind} for kind in ("object", "array", "string", "integer", ["number", "null"])),
    *({"minimum": 1}, {"exclusiveMaximum": 2.5}, {"multipleOf": 2}, {"maxLength": 1}),
    *({"minItems": 2}, {"uniqueItems": True}, {"required": ["a"]}, {"maxProperties": 1}),
    *({"enum": ["a", "ab"]}, {"enum": [1, [0], {"a": None}]}, {"const": True}),
    *({"pattern": "^a"}, {"pattern": "(?<!a)b"}, {"dependentRequired": {"a": ["b1"]}}),
]
_TO_PARTS = [
    lambda a, b: {"items": a},
    lambda a, b: {"prefixItems": [a], "items": b},
    lambda a, b: {"contains": a},
    lambda a, b: {"properties": {"a": a, "ab": b}},
    lambda a, b: {"properties": {"a": a}, "additionalProperties": b},
    lambda a, b: {"patternProperties": {"^a": a, "b": b}},
    lambda a, b: {"propertyNames": a},
    lambda a, b: {"unevaluatedProperties": a, "unevaluatedItems": b},
]
_IN_PLACE = [
    lambda a, b: {"allOf": [a, b]},
    lambda a, b: {"anyOf": [a, b]},
    lambda a, b: {"oneOf": [a, b]},
    lambda a, b: {"not": {"not": a}, "if": a, "then": b},
    lambda a, b: {"if": a, "else": b},
    lambda a, b: {"dependentSchemas": {"a": a, "ab": b}},
    lambda a, b: {"anyOf": [a, b], "unevaluatedProperties": False, "unevaluatedItems": False},
]


def _schema(random, depth, inside=False):
    if random.random() < 0.2:
        return random.choice([True, False, {"$ref": "#"} if inside else {}])
    schema = {}
    for _ in range(random.randint(1, 2)):
        if depth == 0 or random.random() < 0.3:
            schema |= random.choice(_ASSERTIONS)
        else:
            apply = random.choice(_TO_PARTS + _IN_PLACE)
            below = inside or apply in _TO_PARTS
            schema |= apply(_schema(random, depth - 1, below), _schema(random, depth - 1, below))
    return schema


def _value(random, depth):
    if depth == 0 or random.random() < 0.3:
        return random.choice(_SCALARS)
    if random.random() < 0.5:
        return [_value(random, depth - 1) for _ in range(random.randint(0, 3))]
    names = random.sample(["a", "ab", "b1"], random.randint(0, 3))
    return {name: _value(random, depth - 1) for name in names}


def small_cases():
    """Return a strategy for a schema with some values."""
    return st.randoms(use_true_random=True).map(
        lambda random: ({"allOf": [_schema(random, 3)]}, [_value(random, 3) for _ in range(12)])
    )


_COSTLY = [
    {"pattern": r"^(a+)+$"},
    {"pattern": r"(a|b)*a(a|b){40}c"},
    {"pattern": r"(?=(?=.*c).*d)(?<!.*e)x"},
    {"pattern": r"[a-z]{1,4000}!"},
    {"pattern": r"(\p{L}{50}){50}!"},
    {"enum": [[n] for n in range(3000)]},
    {"enum": [10**30 + n for n in range(3000)]},
    {"uniqueItems": True},
    {"minimum": -1.5, "multipleOf": 1e-300},
    {"required": [f"k{n}" for n in range(3000)]},
]
_LEAVES = [
    lambda n, random: 0,
    lambda n, random: {},
    lambda n, random: 1e-308,
    lambda n, random: n * (2**61 - 1),  # Python gives these one hash
    lambda n, random: 10**4000 + n,
    lambda n, random: [n],
    lambda n, random: "a" * 40 + "b",
    lambda n, random: "".join(random.choices("ab", k=20_000)),
    lambda n, random: chr(0x10000 + n),
]


def hostile_case(random, size):
    """Return a schema that multiplies its work, and a value of up to about ``size`` bytes."""
    length = random.choice([1, 2, 5, 12, 20])
    forms = random.sample(list(REFERENCES.values()), 3)
    steps = random.sample(_IN_PLACE, 2) + random.sample(_TO_PARTS, random.randint(0, 2))
    fan, relentless = random.choice([1, 1, 3, 10]), random.random() < 0.7

    def link(n):
        step = random.choice(steps)
        back = step in _TO_PARTS and random.random() < 0.3
        pair = (random.choice(forms)(random.randrange(n) if back else n) for _ in range(2))
        applied = step(*pair) if fan == 1 else {"allOf": [step(*pair)] * fan}
        # A condition is evaluated whatever its verdict, so that no early failure spares the rest.
        return {"if": applied, "allOf": [random.choice(forms)(n)]} if relentless else applied

    end = {"if": {"oneOf": random.choices(_COSTLY + _ASSERTIONS[:5], k=fan)}}
    again = {"$ref": f"#/$defs/d{random.choice([0, length])}"}
    schema = linked(length, link, {**end, "items": again, "additionalProperties": again})

    leaf = random.choice(_LEAVES)
    each = len(json.dumps(leaf(10**5, random))) + 1
    value = [leaf(n, random) for n in range(max(1, size // each))]
    if random.random() < 0.3:
        value = {f"k{n}": item for n, item in enumerate(value[: size // (each + 10)])}
    for _ in range(random.choice([0, 1, 5, 60])):
        value = random.choice([[value, 1], {"a": value}, {"a": value, "ab": 1}])
    return json.loads(json.dumps(schema)), value
