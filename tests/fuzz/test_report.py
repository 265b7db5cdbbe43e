import re
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mcp_trio.fuzz import Finding, Report
from mcp_trio.fuzz._invariants import INVARIANTS
from mcp_trio.fuzz._scenario import Scenario, Step
from mcp_trio.fuzz._server.steps import ACTIONS
from mcp_trio.fuzz._trial import Event, Trial


def finding(invariant="one-outcome", transport="http", protocol="2025-11-25", events=()):
    scenario = Scenario(transport, protocol, [Step("call", 1, 0), Step("rst")])
    trial = Trial(scenario, 1, broken=invariant, evidence=["<a> \x1b[2J", "b"], timeline=events)
    return Finding._of(trial, minimal=True)


def test_a_finding_shows_each_side_in_its_column():
    events = [Event(0, "client", "asks"), Event(0.012, "server", "answers")]
    assert str(finding(events=events)).splitlines() == [
        "one-outcome@http (MUST, protocol 2025-11-25)",
        "  expected: each request has exactly one outcome, and it is its own",
        r"  evidence: <a> \x1b[2J",
        "            b",
        "  steps:    call#1 (no wait), rst",
        "        ms  client                                        server",
        "         0  asks",
        "        12                                                answers",
    ]


def test_of_a_long_timeline_the_end_is_shown():
    text = str(
        finding(events=[Event(0, ("client", "server")[n % 2], f"event {n}.") for n in range(100)])
    )
    assert "60 earlier events" in text
    assert "event 59." not in text
    assert "event 99." in text
    text = str(finding(events=[Event(0, "client", f"event {n}.") for n in range(100)]))
    assert [line.split(maxsplit=1)[1] for line in text.splitlines()[-3:]] == [
        "event 0.",
        "(98 more like it)",
        "event 99.",
    ]


@pytest.mark.parametrize(
    ("invariant", "transport", "protocol", "level"),
    [
        ("silent-after-cancel", "stdio", "2025-11-25", "SHOULD"),
        ("silent-after-cancel", "stdio", "2026-07-28", "MUST"),
        ("silent-after-cancel", "websocket", "2026-07-28", "SHOULD"),
        ("exits-at-eof", "stdio", "2025-11-25", "hygiene"),
        ("exits-at-eof", "stdio", "2026-07-28", "SHOULD"),
    ],
)
def test_the_level_is_that_of_the_revision_and_transport(invariant, transport, protocol, level):
    assert finding(invariant, transport, protocol).level == level


def test_junit_has_a_case_for_each_invariant_that_was_judged():
    checks = Counter({"one-outcome": 2, "stays-up": 1})
    report = Report(seed=1, findings=[finding()], checks=checks, accepted=["clean-wire"])
    suite = ElementTree.fromstring(report.to_junit())
    assert {case.get("name"): [c.tag for c in case] for case in suite.iter("testcase")} == {
        "one-outcome@http": ["failure"],
        "stays-up": [],
        "clean-wire": ["skipped"],
    }
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "seed 1" in suite.findtext("system-out")


def test_the_manual_has_every_invariant_with_its_level_and_every_step():
    page = (Path(__file__).parents[2] / "docs" / "fuzzing.md").read_text("utf-8")
    for name, invariant in INVARIANTS.items():
        assert re.search(rf"^\| `{name}` \|.*\| {invariant.level}\b[^|]*\|$", page, re.MULTILINE), (
            name
        )
    assert [name for name in ACTIONS if f"`{name}`" not in page] == []


def test_findings_with_one_cause_are_shown_together():
    report = Report(
        seed=1, findings=[finding(), finding("clean-wire", "stdio"), finding("session-ends")]
    )
    assert [each["group"] for each in report.to_json()["findings"]] == [1, 2, 1]
    assert "and with the same cause session-ends@http" in " ".join(str(report).split())
    assert report.to_html().count("<section>") == 2


def test_the_page_keeps_the_subject_s_text_as_text():
    attack = '"></pre></span><script>alert(1)</script><img src=x>\ud800'
    found = finding(events=[Event(0, "server", f"answers {attack}")])
    found.evidence, found.cause, found.stderr, found._script = [attack], attack, attack, attack
    found._trial.stderr_excerpt = [attack]
    met = Counter({("call running", "rst"): 1234})
    report = Report(seed=1, findings=[found], unchecked=[attack], subject=attack, met=met)
    tags, links, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, fields: (
        tags.add(tag),
        links.append(dict(fields).get("href")),
    )
    parser.feed(page := report.to_html().encode().decode())
    assert not tags & {"script", "img", "link"}
    assert page.count("&lt;script&gt;") == 9
    assert "https://modelcontextprotocol.io/specification/2025-11-25/basic#responses" in links
    assert '<td class="met">1,234' in page


def test_junit_does_not_pass_an_inconclusive_run():
    suite = ElementTree.fromstring(Report(seed=1, inconclusive=["no time"]).to_junit())
    assert (suite.get("errors"), suite.find("testcase/error").get("message")) == ("1", "no time")
