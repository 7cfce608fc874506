// What the console says when things go wrong, and what it lets nobody do.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const { test } = require("node:test");
const { TOKEN, goTo, open, press, serve, shows, signedIn, start } = require("./harness.cjs");

async function listen(t, answer) {
  const server = http.createServer(answer);
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => (server.close(), server.closeAllConnections()));
  return `http://127.0.0.1:${server.address().port}`;
}

/** The strongest channel of the colour of each text that has one. */
const hues = (page) =>
  page.locator("body *").evaluateAll((all) =>
    all.flatMap((element) => {
      const [red, green, blue] = getComputedStyle(element)
        .color.match(/[\d.]+/g)
        .map(Number);
      return green > red + 40 && green > blue + 40 ? ["green"] : red > green + 100 ? ["red"] : [];
    }),
  );

test("a stall turns the page red, with the doctor's advice, until it is mended", async (t) => {
  const weir = await serve(t, { WEIR_HEALTH_STALL_AFTER: "4s", WEIR_HEALTH_CANARY_INTERVAL: "1s" });
  const page = await signedIn(t, weir);
  await weir.send({ event: "first", distinct_id: "u" });
  await shows(page, "Events are moving");
  assert.deepEqual(new Set(await hues(page)), new Set(["green"]));

  await weir.holdEvents();
  await weir.send({ event: "held", distinct_id: "u" });
  await shows(page, "Events have stopped moving.");
  await shows(page, "What to do");
  await page.locator(".heat [data-tone=bad]").first().waitFor();
  assert.deepEqual(new Set(await hues(page)), new Set(["red"]));
  assert.match(await page.title(), /^\(stalled\)/);
  weir.cli("transform", "off");
  await page.locator("[data-term=stored] b", { hasText: "2" }).waitFor();
  await page.locator(".verdict:not([data-tone=bad])").waitFor();
});

test("when the server hangs or is gone, the page says so and nothing stays green", async (t) => {
  const weir = await serve(t);
  const page = await signedIn(t, weir);
  await weir.send({ event: "first", distinct_id: "u" });
  for (const signal of ["SIGSTOP", "SIGKILL"]) {
    await shows(page, "Events are moving");
    weir.server.kill(signal);
    await shows(page, "The server does not answer. What you see is from");
    await shows(page, "nothing here is known to hold");
    assert.deepEqual(new Set(await hues(page)), new Set(["red"]));
    weir.server.kill("SIGCONT");
  }
});

test("a page on another origin can neither use a sign-in nor frame the console", async (t) => {
  const weir = await serve(t);
  const page = await signedIn(t, weir);
  await shows(page, "waits for its first event");
  page.removeAllListeners("request").removeAllListeners("console");
  await page.goto(
    await listen(t, (_, response) =>
      response.setHeader("content-type", "text/html").end(`<iframe src="${weir.admin}"></iframe>`),
    ),
  );
  const outcomes = await page.evaluate(
    async ([admin, token]) => {
      const body = JSON.stringify({ change: "create", project: "theirs", key: "theirs" });
      const attempts = [
        fetch(`${admin}/api/keys`, { credentials: "include" }),
        fetch(`${admin}/api/projects`, {
          method: "POST",
          body,
          headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
        }),
        fetch(`${admin}/api/projects`, {
          method: "POST",
          body,
          mode: "no-cors",
          credentials: "include",
        }),
      ];
      return (await Promise.allSettled(attempts)).map((it) => it.value?.type ?? "refused");
    },
    [weir.admin, TOKEN],
  );
  assert.deepEqual(outcomes, ["refused", "refused", "opaque"]);
  assert.doesNotMatch(weir.cli("project", "list"), /theirs/);
  assert.ok(page.frames().every((frame) => !frame.url().startsWith(weir.admin)));
});

test("projects, keys, tokens, overflow and the block list change from the page", async (t) => {
  const weir = await serve(t);
  const page = await signedIn(t, weir);
  const enter = async (label, text) => (
    await page.getByLabel(label).first().fill(text),
    page.keyboard.press("Enter")
  );
  await weir.send(
    ...Array.from({ length: 150 }, () => ({ event: "polled", distinct_id: "robot" })),
  );
  const questions = [];
  page.on(
    "dialog",
    (it) => (questions.push(it.message()), /10.1/.test(it.message()) ? it.dismiss() : it.accept()),
  );
  await goTo(page, "Hot keys");
  await enter("Address or network", "10.1.2.3/0");
  await press(page, "Force to overflow: default:robot");
  await shows(page, /^forced$/);
  assert.match(weir.cli("overflow", "list"), /default:robot/);
  await press(page, "Lift: default:robot");
  await shows(page, "Nothing is forced.");
  await enter("Address or network", "192.0.2.7");
  await shows(page, "192.0.2.7/32");
  assert.equal(await page.getByRole("button", { name: "Unblock" }).count(), 1);

  await goTo(page, "Projects");
  await enter("Name of a new read token", "bi");
  await shows(page, /weir_read_\w{48}/);
  await press(page, "Make public");
  await shows(page, "128 KiB/s");
  await press(page, "Revoke");
  await shows(page, /^revoked$/);
  await enter("Name of a new project", "no spaces");
  await shows(page, "is no valid name");
  await enter("Name of a new project", "blog");
  await page.getByLabel("Project", { exact: true }).selectOption("blog");
  await goTo(page, "SQL");
  await page.getByLabel("Query").fill("SELECT DISTINCT distinct_id FROM events");
  await press(page, "Run");
  await shows(page, "No rows.");
  await page.getByLabel("Project", { exact: true }).selectOption({ label: "All projects" });
  await press(page, "Run");
  await shows(page, "1 row in");
  assert.match(questions.join(), /every address.*Force default:robot.*default public.*Revoke/);
});

test("a part that fails is named, and an item that has left quarantine is not replayed", async (t) => {
  const weir = await serve(t);
  await weir.send({ event: "nameless" });
  const page = await signedIn(t, weir);
  await page.route("**/api/doctor", (it) => it.fulfill({ status: 500, json: { message: "ill" } }));
  await page.reload();
  await shows(page, "The advice is old: ill");

  await page.locator("[data-term=quarantined] b", { hasText: "1" }).waitFor();
  await goTo(page, "Quarantine");
  await page.locator("tbody button").click();
  await page.getByLabel("Original").fill('{"event":"nameless","distinct_id":"a"}');
  weir.cli("quarantine", "delete", "--reason", "missing_distinct_id", "--yes");
  await press(page.getByRole("dialog"), "Replay");
  await shows(page, "It is not in quarantine.");
});

test("the demo fills every page, also on a phone, and leaves nothing behind", async (t) => {
  const { server, home, ended, line } = await start(
    t,
    ["demo"],
    { WEIR_KAFKA_PREFIX: "not read" },
    "stdout",
    /#token=/,
  );
  const page = await open(t, line.trim(), { viewport: { width: 375, height: 700 } });
  await shows(page, "unknown_key");
  for (const [name, text] of [
    ["Overview", "was number, and came as string"],
    ["Hot keys", "price-robot"],
    ["Live events", "$pageview"],
    ["Quarantine", "invalid_properties"],
    ["Persons", /^user-\d+$/],
    ["Catalog", "added to cart"],
    ["Data quality", "Violations of the tracking plan"],
    ["SQL", "Retention"],
    ["Projects", "phc_demo"],
  ]) {
    await goTo(page, name);
    await shows(page, text);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, name);
  }
  assert.doesNotMatch(page.url(), /token/);
  server.kill("SIGINT");
  assert.deepEqual([(await ended)[0], fs.readdirSync(home)], [0, []]);
});

test("Stop ends a query on the server, so that the next one has its turn", async (t) => {
  const weir = await serve(t, { WEIR_QUERY_MAX_CONCURRENT: "1", WEIR_QUERY_TIMEOUT: "1h" });
  const page = await signedIn(t, weir);
  await goTo(page, "SQL");
  const editor = page.getByLabel("Query");
  await editor.fill("SELECT sum(value % 7) FROM generate_series(1, 1000000000000) AS value");
  const isStarted = (it) => it.request().postData()?.includes("generate_series");
  await Promise.all([page.waitForResponse(isStarted), press(page, "Run")]);
  await press(page, "Stop");
  await editor.fill("SELECT 1");
  await press(page, "Run");
  await shows(page, "1 row in");
});
