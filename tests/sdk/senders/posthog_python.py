import json
import logging
import select
import sys
from datetime import datetime, timezone
from pathlib import Path

from posthog import Posthog

ORDER = json.loads(Path(__file__).with_name("order.json").read_bytes())


def order(client):
    client.capture("order placed", distinct_id="user-1", properties=ORDER)


def person(client):
    client.set(distinct_id="user-1", properties={"plan": "pro"})
    client.set_once(distinct_id="user-2", properties={"source": "ad"})
    client.alias(previous_id="user-1", distinct_id="alias-1")


def group(client):
    client.group_identify("company", "company-1", {"seats": 5}, distinct_id="user-1")
    client.capture("report shared", distinct_id="user-1", groups={"company": "company-1"})


def flag(client):
    print(json.dumps(client.evaluate_flags("user-1").is_enabled("new-checkout")))


def past(client):
    at = datetime(2021, 3, 4, 5, 6, 7, tzinfo=timezone.utc)
    client.capture("order placed", distinct_id="user-1", timestamp=at)


def many(client):
    for number in range(250):
        client.capture("counted", distinct_id="user-1", properties={"number": number})


def steady(client):
    """Until standard input ends."""
    number = 0
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        for _ in range(10):
            client.capture("counted", distinct_id=f"user-{number % 50}")
            number += 1
    print(number)


scenario, key, host, options = sys.argv[1:]
logging.basicConfig(level=logging.WARNING)
posthog = Posthog(
    key, host=host, on_error=lambda error, _: logging.error(error), **json.loads(options)
)
globals()[scenario](posthog)
posthog.shutdown()
