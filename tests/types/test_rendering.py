"""A result of any kind can be handed to a language model as text."""

import pytest

from mcp_trio.types import CallToolResult, ReadResourceResult

TEXT = {"type": "text", "text": "done"}
IMAGE = {"type": "image", "data": "AAAA" * 500, "mimeType": "image/png"}
NOTE = {"uri": "note://a", "text": "Buy milk.\n"}
BLOB = {"uri": "note://b", "blob": "AAA=", "mimeType": "application/pdf"}


@pytest.mark.parametrize(
    ("content", "structure", "text", "whole"),
    [
        ([], None, "", ""),
        ([TEXT], {"a": 1}, "done", "done"),
        ([], {"city": "Köln"}, "", '{\n  "city": "Köln"\n}'),
        ([], 0, "", "0"),
        ([{"type": "resource", "resource": NOTE}], None, "", "Buy milk."),
        ([IMAGE, TEXT], None, "done", "[image: image/png, 1,500 bytes]\ndone"),
        ([IMAGE], [], "", "[image: image/png, 1,500 bytes]\n[]"),
        ([{"type": "resource_link", "name": "a", "uri": "a://\nb"}], None, "", "[link: a:// b]"),
        ([{"type": "video"}], None, "", "[video: not shown]"),
    ],
)
def test_as_text_has_what_text_leaves_out(content, structure, text, whole):
    result = CallToolResult.from_wire({"content": content, "structuredContent": structure})
    assert (result.text, result.as_text()) == (text, whole)


def test_a_binary_resource_is_described():
    result = ReadResourceResult.from_wire({"contents": [NOTE, BLOB]})
    assert result.as_text() == "Buy milk.\n[resource: note://b, application/pdf, 2 bytes]"
