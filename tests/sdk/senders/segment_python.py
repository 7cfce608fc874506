import json
import logging
import sys
from pathlib import Path

from segment import analytics

ORDER = json.loads(Path(__file__).with_name("order.json").read_bytes())


def six_calls(client):
    client.identify("user-1", {"plan": "pro"}, anonymous_id="anonymous-1")
    client.track("user-1", "order placed", ORDER)
    client.page("user-1", "Docs", "Pricing", {"url": "https://example.com/pricing"})
    client.screen("user-1", name="Home")
    client.group("user-1", "company-1", {"seats": 5})
    client.alias("alias-1", "user-1")


def anonymous(client):
    context = {"ip": "192.0.2.1", "campaign": {"name": "spring"}, "groupId": "company-1"}
    client.track(anonymous_id="anonymous-1", event="ad clicked", context=context)


scenario, key, host, options = sys.argv[1:]
logging.basicConfig(level=logging.WARNING)
segment = analytics.Client(
    key, host=host, on_error=lambda error, _: logging.error(error), **json.loads(options)
)
globals()[scenario](segment)
segment.shutdown()
