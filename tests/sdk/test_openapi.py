"""The admin API's answers, held to its description."""

import json
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import jsonschema
import pytest

PUBLISHED = Path(__file__).parents[2] / "docs/openapi.json"
REQUESTS = {
    "/api/audit": {},
    "/api/trace": {"id": "user-1", "limit": 5},
    "/api/sql": {"sql": "SELECT * FROM events"},
    "/api/persons/show": {"distinct_id": "user-1"},
    "/api/transform": {},
    "/api/erasures": {"what": {"persons": ["user-2"]}, "is_dry_run": False},
}


def test_the_published_description_is_the_servers_and_its_answers_fit_it(weir):
    weir.send("posthog-python-8", "person", events=3)
    weir.run("token", "create", "bi")
    weir.run("upstream", "set", "segment", weir.tap.url)
    contact = json.loads((weir.directory / "data/server.lock").read_text())
    headers = {
        "authorization": f"Bearer {contact['admin_token']}",
        "content-type": "application/json",
    }

    def call(path, body=None):
        data = None if body is None else json.dumps(body).encode()
        return (
            build_opener(ProxyHandler({}))
            .open(Request(contact["admin_url"] + path, data, headers))
            .read()
        )

    api = json.loads(call("/openapi.json"))
    assert api == json.loads(PUBLISHED.read_text()), "save /openapi.json as docs/openapi.json"

    def check(content, values):
        assert values
        for value in values:
            jsonschema.validate(value, content["schema"] | {"components": api["components"]})

    for path, body in REQUESTS.items():
        operation = api["paths"][path]["post"]
        check(operation["requestBody"]["content"]["application/json"], [body])
        [content] = operation["responses"]["200"]["content"].values()
        check(content, [json.loads(line) for line in call(path, body).splitlines()])
    for path, operations in api["paths"].items():
        contents = operations["get"]["responses"]["200"]["content"] if "get" in operations else {}
        if "application/json" in contents:
            check(contents["application/json"], [json.loads(call(path))])
    for path, body in [("/api/trace", {"id": "x"}), ("/api/history?after=x", None)]:
        with pytest.raises(HTTPError) as refusal:
            call(path, body)
        assert "deserialize" in json.load(refusal.value)["message"]
