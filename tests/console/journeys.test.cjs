// What an engineer does with the console, in both modes.
const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const { test } = require("node:test");
const { MODES, TOKEN, goTo, open, press, serve, shows, signedIn } = require("./harness.cjs");

const MARKUP = `<img src=x onerror="window.ran=1"><script>window.ran=1</script>'\\`;

async function run(page, query) {
  await page.getByLabel("Query").fill(query);
  await page.keyboard.press("Control+Enter");
}

for (const [mode, settings] of Object.entries(MODES)) {
  test(`${mode}: from signing in to the first event, a trace, a replay and a query`, async (t) => {
    const weir = await serve(t, settings());
    const page = await open(t, weir.admin);
    await page.getByLabel("Token").fill("wrong");
    await page.keyboard.press("Enter");
    await shows(page, "That token is wrong");
    await page.getByLabel("Token").fill(TOKEN);
    await page.keyboard.press("Enter");
    await shows(page, "waits for its first event");
    execSync(await page.locator("[data-sdk=curl]").innerText(), {
      env: { PATH: process.env.PATH },
      stdio: "pipe",
    });
    await shows(page, "Events are moving, and every one is accounted for.");
    await page.locator("[data-term=stored] b", { hasText: "1" }).waitFor();

    await goTo(page, "Live events");
    await page.getByLabel("Event name").fill("paid");
    await page.keyboard.press("Enter");
    await shows(page, "Following");
    await weir.send(
      { event: "other", distinct_id: "u" },
      { event: "paid", distinct_id: "u", properties: { total: 7 } },
    );
    await press(page, "paid");
    const dialog = page.getByRole("dialog");
    await shows(dialog, "It can be queried.");
    await shows(dialog, '"total": 7');
    await page.keyboard.press("Escape");
    assert.equal(await page.locator("main tbody tr").count(), 1);

    await weir.send({ event: "fixed" });
    await goTo(page, "Overview");
    await page.locator("[data-term=quarantined] b", { hasText: "1" }).waitFor();
    await goTo(page, "Quarantine");
    await press(page, "Replay 1 item");
    await shows(page, "Replayed 0 items. Still in quarantine: 1, for missing_distinct_id");
    await page.getByRole("button", { name: /^events\// }).click();
    assert.equal(await dialog.getByLabel("Original").inputValue(), '{"event":"fixed"}');
    await dialog.getByLabel("Original").fill('{"event":"fixed","distinct_id":"=zoë"}');
    await press(dialog, "Replay");
    await shows(dialog, "Replayed 1 item.");
    await press(dialog, "Close");
    await shows(page, "Nothing is in quarantine.");

    await goTo(page, "Overview");
    await page.locator("[data-term=stored] b", { hasText: "4" }).waitFor();
    await goTo(page, "SQL");
    await run(
      page,
      "SELECT distinct_id, 9007199254740993 AS big FROM events WHERE event = 'fixed'",
    );
    await page.getByRole("cell", { name: "9007199254740993" }).waitFor();
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      press(page, "Download CSV"),
    ]);
    assert.equal(
      fs.readFileSync(await download.path(), "utf8"),
      "distinct_id,big\n'=zoë,9007199254740993\n",
    );
    await run(page, "SELECT nonsense FROM events");
    await page.getByRole("alert").getByText("nonsense").waitFor();

    await page.getByLabel("Time zone").selectOption("Asia/Tokyo");
    await run(page, "SELECT to_char(timestamptz '2026-03-01 20:00Z', 'Mon DD HH24:MI')");
    await page.getByRole("cell", { name: "Mar 02 05:00" }).waitFor();
  });

  test(`${mode}: the examples count right, and markup stays text on every page`, async (t) => {
    const weir = await serve(t, settings());
    const at = (days, event, distinct_id) => ({
      event,
      distinct_id,
      timestamp: new Date(new Date().setUTCHours(0, 30, 0, 0) - days * 86_400_000),
    });
    const visit = [
      at(9.004, "added to cart", "a"),
      at(9.003, "$pageview", "a"),
      at(9.002, "added to cart", "a"),
      at(9.001, "order placed", "a"),
    ];
    await weir.send(
      ...visit,
      at(9.001, "$pageview", "b"),
      at(7.001, "$pageview", "a"),
      at(29.001, "old", "c"),
    );
    const properties = {
      $anon_distinct_id: `${MARKUP}2`,
      $set: { [MARKUP]: MARKUP },
      [MARKUP]: 1,
      $lib: MARKUP,
    };
    const named = { event: MARKUP, distinct_id: MARKUP, properties: { [MARKUP]: MARKUP } };
    await weir.send(
      { event: "$identify", distinct_id: MARKUP, properties },
      named,
      MARKUP,
      ...Array.from({ length: 150 }, () => named),
    );
    await fetch(`${weir.capture}/batch/`, {
      method: "POST",
      body: JSON.stringify({ api_key: MARKUP, batch: [named] }),
    });
    const page = await signedIn(t, weir);
    await page.locator("[data-term=stored] b", { hasText: "159" }).waitFor();
    const isInert = async (text = "<img src=x") => {
      await shows(page, text);
      assert.doesNotMatch(await page.locator("main").innerText(), /\[object |undefined/);
      assert.deepEqual(
        [
          await page.locator("img[src=x], body script").count(),
          await page.evaluate(() => window.ran),
        ],
        [0, undefined],
      );
    };
    await isInert("<img src");
    await shows(page, "and came as");
    for (const name of ["Hot keys", "Quarantine", "Catalog", "Live events"]) {
      await goTo(page, name);
      await isInert();
    }
    await press(page, MARKUP);
    await page.getByRole("dialog").getByRole("link", { name: MARKUP }).click();
    await isInert("linked it to <img");
    await page.getByRole("button", { name: MARKUP }).first().waitFor();
    await page.getByLabel("E-mail address, id or value").fill(`${MARKUP}3`);
    await page.keyboard.press("Enter");
    await isInert("No person and no event has this id");
    await goTo(page, "Trends");
    await page.getByLabel("Event 1").selectOption(MARKUP);
    await page.getByLabel("Breakdown").fill(MARKUP);
    await page.getByLabel("Name of the chart").fill(MARKUP);
    await page.getByLabel("Pin to the dashboard").check();
    await press(page, "Save");
    await page.getByRole("link", { name: "the dashboard" }).click();
    await page.getByRole("img", { name: `Chart of ${MARKUP}` }).waitFor();
    await isInert();

    await goTo(page, "SQL");
    const cells = async (example, rows) => {
      await press(page, example);
      await shows(page, `${rows} rows in`);
      return page.locator("main .scroll td:last-child").allInnerTexts();
    };
    assert.deepEqual(await cells("Funnel", 3), ["2", "1", "1"]);
    assert.deepEqual((await cells("Retention", 8)).map(Number), [100, 0, 33.3, 0, 0, 0, 0, 0]);
    assert.deepEqual((await cells("Daily users", 30)).join(""), `1${"0".repeat(19)}2010000001`);
    await press(page, "Chart");
    await page.locator("canvas").waitFor();
    await run(page, 'SELECT max(timestamp) AS at, count(*) AS "<img src=x>" FROM events');
    await isInert();
  });
}

for (const [mode, settings] of Object.entries(MODES)) {
  test(`${mode}: violations show by event, rule and release, and an alert is muted`, async (t) => {
    const weir = await serve(t, settings());
    const plan = JSON.stringify({ events: { [MARKUP]: { required: ["total"] } } });
    weir.cliWithInput(plan, "plan", "apply", "-");
    weir.cli("alerts", "add", "broken", "SELECT event FROM violations", "--every", "1s");
    const properties = { $lib: "posthog-ios", $app_version: "3.2" };
    await weir.send(...["u1", "u2"].map((id) => ({ event: MARKUP, distinct_id: id, properties })));
    const page = await signedIn(t, weir);
    await page.getByRole("link", { name: "1 alert about data is firing" }).click();
    await shows(page, "`default/broken` has found");
    await page.getByRole("row", { name: `${MARKUP} total required posthog-ios 3.2 2` }).waitFor();
    await press(page, "Mute for 30 days");
    await shows(page, /^muted$/);
    assert.match(weir.cli("alerts", "list"), /muted until/);
  });
}

test("a destination is added, tested, paused, rewound and removed", async (t) => {
  const [weir, taken] = [await serve(t), []];
  let refuses = true;
  const hook = http.createServer(async (request, response) => {
    const names = JSON.parse(Buffer.concat(await request.toArray())).data.map((it) => it.event);
    response.statusCode = refuses && names.includes(MARKUP) ? 400 : 204;
    if (response.statusCode === 204) taken.push(...names);
    response.end();
  });
  await once(hook.listen(0, "127.0.0.1"), "listening");
  t.after(() => hook.close());
  await weir.send({ event: "paid", distinct_id: "u1" }, { event: MARKUP, distinct_id: "u1" });
  const page = await signedIn(t, weir);
  page.on("dialog", (it) => it.accept());
  const counts = (text) => page.locator("[data-destination] tbody tr", { hasText: text }).waitFor();

  await goTo(page, "Destinations");
  await page.getByLabel("Name").fill("crm");
  await page.getByLabel("URL").fill(`http://127.0.0.1:${hook.address().port}/path-token`);
  await page.getByLabel("With all stored events").check();
  await press(page, "Add");
  await shows(page, "whsec_");
  await counts(/^21010000$/);
  assert.doesNotMatch(await page.locator("main").innerText(), /path-token/);
  await press(page, "Test");
  await shows(page, "crm works.");
  await press(page, "Rejected events");
  await press(page.getByRole("dialog"), MARKUP);
  await shows(page, "crm: failed (it answers 400");
  await page.keyboard.press("Escape");
  await press(page, "Close");

  refuses = false;
  await press(page, "Retry");
  await counts(/^22000000$/);
  await press(page, "Pause");
  await shows(page, "crm is paused.");
  await press(page, "Rewind");
  await counts(/^42000200$/);
  await press(page, "Resume");
  await counts(/^44000000$/);
  assert.deepEqual(taken, ["paid", MARKUP, "paid", MARKUP]);
  await press(page, "Remove");
  await shows(page, "No destination.");
});
