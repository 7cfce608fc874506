import pytest

from harness import ORDER, assert_stored


def assert_six_calls(weir, rows):
    identity = {"$set": {"plan": "pro"}, "$anon_distinct_id": "anonymous-1"}
    page = {"$current_url": "https://example.com/pricing", "name": "Pricing", "category": "Docs"}
    group = {"$group_type": "segment_group", "$group_key": "company-1", "$group_set": {"seats": 5}}
    assert_stored(rows, "$identify", "user-1", identity)
    assert_stored(rows, "order placed", "user-1", ORDER)
    assert_stored(rows, "$pageview", "user-1", page)
    assert_stored(rows, "$screen", "user-1", {"$screen_name": "Home"})
    assert_stored(rows, "$groupidentify", "user-1", group)
    assert_stored(rows, "$create_alias", "user-1", {"alias": "alias-1"})
    assert weir.persons() == {("alias-1", "anonymous-1", "user-1"): {"plan": "pro"}}
    assert weir.groups() == {("segment_group", "company-1"): {"seats": 5}}


@pytest.mark.parametrize(
    ("sdk", "options", "version", "encoding"),
    [
        ("segment-python", {}, "2.4.0", None),
        ("segment-python", {"gzip": True}, "2.4.0", "gzip"),
        ("segment-node", {}, "3.1.0", None),
    ],
)
def test_the_six_calls_of_a_server_are_stored(weir, sdk, options, version, encoding):
    rows = weir.send(sdk, "six_calls", options, events=6)
    assert_six_calls(weir, rows)
    assert {row["properties"]["$lib_version"] for row in rows} == {version}
    assert {r.headers["content-encoding"] for r in weir.requests("POST", "/v1/batch")} == {encoding}


@pytest.mark.parametrize("sdk", ["segment-python", "segment-node"])
def test_an_anonymous_call_keeps_its_id_and_context(weir, sdk):
    rows = weir.send(sdk, "anonymous", events=1)
    groups = {"segment_group": "company-1"}
    context = {"$ip": "192.0.2.1", "utm_campaign": "spring", "$groups": groups}
    assert_stored(rows, "ad clicked", "anonymous-1", context)


def test_the_six_calls_of_a_browser_are_stored(weir):
    assert_six_calls(weir, weir.send("segment-browser", "six_calls", events=6))
    assert len(weir.requests("POST", *(f"/v1/{letter}" for letter in "itpsga"))) == 6


def test_the_six_calls_of_a_batching_browser_are_stored(weir):
    batching = {"deliveryStrategy": {"strategy": "batching", "config": {"size": 6}}}
    options = {"integrations": {"Segment.io": batching}}
    assert_six_calls(weir, weir.send("segment-browser", "six_calls", options, events=6))
    assert len(weir.requests("POST", "/v1/b")) == 1
