"""What Weir derives from a user agent, held to what posthog-js would have sent."""

import json
import subprocess

from harness import ENVIRONMENT, KEY, SENDERS, post, wait_for

WINDOWS = "Windows NT 10.0; Win64; x64"
MAC = "Macintosh; Intel Mac OS X 10_15_7"
IPHONE = "iPhone; CPU iPhone OS 17_4 like Mac OS X"
IPAD = "iPad; CPU OS 16_6 like Mac OS X"
ANDROID = "Linux; Android 14; K"
WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
CHROME = f"{WEBKIT} Chrome/124.0.0.0"
USER_AGENTS = [
    f"Mozilla/5.0 ({system}) {products}"
    for system, products in [
        (WINDOWS, f"{CHROME} Safari/537.36"),
        (WINDOWS, f"{CHROME} Safari/537.36 Edg/124.0.0.0"),
        (WINDOWS, f"{CHROME} Safari/537.36 OPR/109.0.0.0"),
        (WINDOWS, f"{CHROME} YaBrowser/24.4.0.0 Safari/537.36"),
        (f"{WINDOWS}; Xbox; Xbox One", f"{CHROME} Safari/537.36 Edge/44.18363.8131"),
        (f"{WINDOWS}; Trident/7.0; rv:11.0", "like Gecko"),
        (f"{WINDOWS}; rv:125.0", "Gecko/20100101 Firefox/125.0"),
        (MAC, f"{WEBKIT} Version/17.4 Safari/605.1.15"),
        (MAC, f"{WEBKIT} Version/17.4 Safari/605.1.15 Ddg/17.4"),
        (MAC, f"{CHROME} Safari/537.36 Vivaldi/6.7"),
        (IPHONE, f"{WEBKIT} Version/17.4 Mobile/15E148 Safari/604.1"),
        (IPHONE, f"{WEBKIT} CriOS/124.0.6367.88 Mobile/15E148 Safari/604.1"),
        (IPHONE, f"{WEBKIT} FxiOS/125.0 Mobile/15E148 Safari/605.1.15"),
        (IPHONE, f"{WEBKIT} Mobile/15E148 [FBAN/FBIOS;FBAV/460.0]"),
        (IPAD, f"{WEBKIT} Version/16.6 Mobile/15E148 Safari/604.1"),
        (ANDROID, f"{CHROME} Mobile Safari/537.36"),
        (ANDROID, f"{CHROME} Safari/537.36"),
        (ANDROID, f"{WEBKIT} SamsungBrowser/24.0 Chrome/117.0.0.0 Mobile Safari/537.36"),
        ("Android 14; Mobile; rv:125.0", "Gecko/125.0 Firefox/125.0"),
        ("X11; CrOS x86_64 14541.0.0", f"{CHROME} Safari/537.36"),
        ("X11; Ubuntu; Linux x86_64; rv:125.0", "Gecko/20100101 Firefox/125.0"),
    ]
]


def test_browsers_systems_and_devices_have_the_names_that_posthog_js_gives(weir):
    command = ["node", SENDERS / "user_agents.cjs"]
    given = json.dumps(USER_AGENTS).encode()
    theirs = json.loads(subprocess.check_output(command, input=given, env=ENVIRONMENT))
    events = [
        {"event": "seen", "distinct_id": "u", "properties": {"$raw_user_agent": it}}
        for it in USER_AGENTS
    ]
    post(f"{weir.tap.url}/batch/", json.dumps({"api_key": KEY, "batch": events}))
    query = "SELECT properties FROM events"
    wait_for(lambda: len(weir.select(query)) == len(USER_AGENTS), lambda: "the events")
    ours = {
        it["$raw_user_agent"]: [it["$browser"], it["$os"], it["$device_type"]]
        for it in (row["properties"] for row in weir.select(query))
    }
    assert ours == dict(zip(USER_AGENTS, theirs, strict=True))
