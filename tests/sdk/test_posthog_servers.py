from datetime import datetime, timezone

import pytest

from harness import ORDER, assert_stored

V0, V1 = "/batch/", "/i/v1/analytics/events"
LIBRARIES = {
    "posthog-python-8": {"$lib": "posthog-python", "$lib_version": "8.20.1"},
    "posthog-python-7": {"$lib": "posthog-python", "$lib_version": "7.91.1"},
    "posthog-node-6": {"$lib": "posthog-node", "$lib_version": "6.0.5"},
    "posthog-node-5": {"$lib": "posthog-node", "$lib_version": "5.74.0"},
}
every_sdk = pytest.mark.parametrize("sdk", LIBRARIES)


# posthog-node 6 has zstd too, but only from Node 22.15.
@pytest.mark.parametrize(
    ("sdk", "options", "route", "encoding"),
    [
        ("posthog-python-8", {}, V1, None),
        ("posthog-python-8", {"capture_compression": "gzip"}, V1, "gzip"),
        ("posthog-python-8", {"capture_compression": "deflate"}, V1, "deflate"),
        ("posthog-python-8", {"capture_compression": "zstd"}, V1, "zstd"),
        ("posthog-python-7", {}, V0, None),
        ("posthog-python-7", {"gzip": True}, V0, "gzip"),
        ("posthog-python-7", {"capture_mode": "v1"}, V1, None),
        ("posthog-node-6", {}, V1, "gzip"),
        ("posthog-node-6", {"captureCompression": "none"}, V1, None),
        ("posthog-node-6", {"captureCompression": "deflate"}, V1, "deflate"),
        ("posthog-node-5", {}, V0, "gzip"),
        ("posthog-node-5", {"disableCompression": True}, V0, None),
        ("posthog-node-5", {"captureMode": "v1"}, V1, "gzip"),
    ],
)
def test_an_event_is_stored_intact_by_each_protocol_and_compression(
    weir, sdk, options, route, encoding
):
    rows = weir.send(sdk, "order", options, events=1)
    assert_stored(rows, "order placed", "user-1", ORDER | LIBRARIES[sdk])
    assert [r.headers["content-encoding"] for r in weir.requests("POST", route)] == [encoding]


@every_sdk
def test_person_properties_and_an_alias_are_stored(weir, sdk):
    rows = weir.send(sdk, "person", events=3)
    sets, sets_once = ("$identify", "$set") if "node" in sdk else ("$set", "$set_once")
    assert_stored(rows, sets, "user-1", {"$set": {"plan": "pro"}})
    assert_stored(rows, sets_once, "user-2", {"$set_once": {"source": "ad"}})
    assert_stored(rows, "$create_alias", "user-1", {"alias": "alias-1"})
    persons = {("alias-1", "user-1"): {"plan": "pro"}, ("user-2",): {"source": "ad"}}
    assert weir.persons() == persons


@every_sdk
def test_a_group_and_its_event_are_stored(weir, sdk):
    rows = weir.send(sdk, "group", events=2)
    group = {"$group_type": "company", "$group_key": "company-1", "$group_set": {"seats": 5}}
    assert_stored(rows, "$groupidentify", "user-1", group)
    assert_stored(rows, "report shared", "user-1", {"$groups": {"company": "company-1"}})
    assert weir.groups() == {("company", "company-1"): {"seats": 5}}


@every_sdk
def test_a_feature_flag_is_off_and_the_sdk_stays_quiet(weir, sdk):
    rows = weir.send(sdk, "flag", events=1)
    assert weir.report is False
    assert len(weir.requests("POST", "/flags/")) == 1
    # A failed request would be named here in place of `flag_missing`.
    called = {"$feature_flag": "new-checkout", "$feature_flag_error": "flag_missing"}
    assert_stored(rows, "$feature_flag_called", "user-1", called)


@every_sdk
def test_a_historical_migration_keeps_its_time_and_takes_its_own_topic(weir, sdk):
    option = "historicalMigration" if "node" in sdk else "historical_migration"
    rows = weir.send(sdk, "past", {option: True}, events=1)
    row = assert_stored(rows, "order placed", "user-1")
    then = datetime(2021, 3, 4, 5, 6, 7, tzinfo=timezone.utc)
    assert row["client_timestamp"] == "2021-03-04T05:06:07Z"
    # Correcting for the sender's clock adds the time that the request took.
    stored = datetime.fromisoformat(row["timestamp"].replace("Z", "+00:00"))
    assert abs((stored - then).total_seconds()) < 60
    accepted = {topic["topic"]: topic["accepted"] for topic in weir.status()["topics"]}
    assert accepted == {"events": 0, "historical": 1, "overflow": 0}


@every_sdk
def test_events_over_several_batches_are_each_stored_once(weir, sdk):
    rows = weir.send(sdk, "many", events=250)
    assert sorted(row["properties"]["number"] for row in rows) == list(range(250))
    assert len(weir.requests("POST", V0, V1)) > 1
