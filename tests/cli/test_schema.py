"""A server's schema cannot make the command line do work out of proportion to its size."""

from mcp_trio._cli.schema import Schema


def test_references_expand_only_so_far_and_read_the_same_each_time():
    fields = {f"f{n}": {"$ref": "#/$defs/all/0"} for n in range(2_000)}
    shared = [{"enum": list(range(2_000))}, *[{}] * 2_000]
    properties = Schema.of({"properties": fields, "$defs": {"all": shared}}).properties()
    described = [field.describe() for field in properties.values()]
    assert described[0].startswith("0 | 1 | 2")
    assert described[-1] == "any"
    assert sum(map(len, described)) < 2_000_000
    assert properties["f0"].describe() == described[0]
