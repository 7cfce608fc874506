// What an analyst does with the console, in both modes, on a phone in the dark.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { test } = require("node:test");
const {
  MODES,
  PHONE,
  goTo,
  look,
  lookBothWays,
  open,
  press,
  serve,
  shows,
  signedIn,
  start,
  stored,
} = require("./harness.cjs");

const [HOUR, DAY] = [3_600_000, 86_400_000];
const STEPS = ["$pageview", "added to cart", "order placed"];
const ZONE = "Europe/Berlin";
const dayOf = (it) => new Date(it.at).toLocaleDateString("sv-SE", { timeZone: ZONE });
/** Whole weeks, with the end of summer time on 27 October. */
const [FIRST, LAST] = ["2024-10-14", "2024-11-10"];

/** Seeded visits on a grid of hours, so that many tie. Even persons sign in halfway. */
function visits() {
  let seed = 7;
  const random = (below) => (seed = (seed * 48_271) % 2_147_483_647) % below;
  return Array.from({ length: 900 }, () => {
    const [person, event] = [random(40), STEPS[[0, 0, 0, 1, 1, 2][random(6)]]];
    const at = Date.parse("2024-10-12") + random(32) * DAY + [0, 10, 22, 23][random(4)] * HOUR;
    const id = person % 2 === 0 && random(2) ? `device-${person}` : `user-${person}`;
    return { person, id, event, at, plan: ["free", "it's pro"][random(2)], total: random(20) };
  });
}

/** How many steps some sequence of a person's events takes within a day. */
function reached(own, isFirst) {
  const further = (step, since, until) =>
    Math.max(
      step,
      ...own
        .filter((it) => it.event === STEPS[step] && it.at >= since && it.at <= until)
        .map((it) => further(step + 1, it.at, until)),
    );
  return Math.max(
    0,
    ...own
      .filter((it) => it.event === STEPS[0] && isFirst(it))
      .map((it) => further(1, it.at, it.at + DAY)),
  );
}

const enter = async (page, label, text) => {
  await page.getByLabel(label, { exact: true }).fill(text);
  await page.getByLabel(label, { exact: true }).blur();
};
const choose = (page, label, option) =>
  page.getByLabel(label, { exact: true }).selectOption({ label: option });

async function chooseRange(page) {
  await choose(page, "Range", "Between dates");
  await enter(page, "First day", FIRST);
  await enter(page, "Last day", LAST);
  await choose(page, "Time zone", ZONE);
  await shows(page, `${FIRST} to ${LAST}, in ${ZONE}`);
}

/** Until the elements have these texts. */
async function has(locator, expected) {
  const [texts, deadline] = [expected.map(String), Date.now() + 60_000];
  while (String(await locator.allTextContents()) !== String(texts) && Date.now() < deadline)
    await locator.page().waitForTimeout(100);
  assert.deepEqual(await locator.allTextContents(), texts);
}

for (const [mode, settings] of Object.entries(MODES)) {
  test(`${mode}: a trend, a funnel and retention equal a plain count, and are saved and shared`, async (t) => {
    const [weir, all] = [await serve(t, settings()), visits()];
    await weir.send(
      ...all.map(({ id, event, at, plan, total }) => ({
        event,
        distinct_id: id,
        timestamp: new Date(at),
        properties: { plan, total },
      })),
      ...Array.from({ length: 20 }, (_, at) => ({
        event: "$identify",
        distinct_id: `user-${2 * at}`,
        properties: { $anon_distinct_id: `device-${2 * at}` },
      })),
    );
    await stored(weir, 920, "SELECT count(*) = 4 FROM event_definitions");
    const page = await signedIn(t, weir, PHONE);
    const within = all.filter((it) => dayOf(it) >= FIRST && dayOf(it) <= LAST);
    const days = Array.from({ length: 28 }, (_, at) =>
      new Date(Date.parse(FIRST) + at * DAY).toISOString().slice(0, 10),
    );
    const persons = (some) => new Set(some.map((it) => it.person)).size;

    await goTo(page, "Trends");
    await chooseRange(page);
    await choose(page, "Event 1", "order placed");
    await choose(page, "Count", "Persons");
    await press(page, "Add a filter");
    await enter(page, "Property of filter 1", "total");
    await choose(page, "Test of filter 1", "is over");
    await enter(page, "Value of filter 1", "9");
    const large = within.filter((it) => it.event === "order placed" && it.total > 9);
    await has(
      page.locator("details td:last-child"),
      days.map((day) => persons(large.filter((it) => dayOf(it) === day))),
    );
    await enter(page, "Breakdown", "plan");
    await shows(page, "it's pro");
    const column = (await page.locator("details th[scope]").allTextContents()).indexOf("free") + 1;
    await has(
      page.locator(`details td:nth-child(${column})`),
      days.map((day) => persons(large.filter((it) => dayOf(it) === day && it.plan === "free"))),
    );
    await page.getByLabel("Name of the chart").fill("Large orders");
    await page.getByLabel("Pin to the dashboard").check();
    await press(page, "Save");
    await shows(page, "Saved.");
    await lookBothWays(page, `${mode}-trend`);

    await goTo(page, "Retention");
    await chooseRange(page);
    await choose(page, "First did", "order placed");
    await choose(page, "Came back to do", "added to cart");
    const weekOf = (it) => Math.floor(days.indexOf(dayOf(it)) / 7);
    const everyone = Array.from({ length: 40 }, (_, person) =>
      all.filter((it) => it.person === person && dayOf(it) <= LAST),
    );
    const cohortOf = (own) =>
      Math.min(...own.filter((it) => it.event === "order placed").map(weekOf));
    const cells = [0, 1, 2, 3].flatMap((week) => {
      const cohort = everyone.filter((own) => cohortOf(own) === week);
      const back = (later) =>
        cohort.filter((own) =>
          own.some((it) => it.event === "added to cart" && weekOf(it) === week + later),
        );
      const share = (later) =>
        week + later > 3
          ? ""
          : `${Number(((100 * back(later).length) / cohort.length).toFixed(1))}%`;
      return cohort.length > 0 ? [days[7 * week], cohort.length, ...[1, 2, 3].map(share)] : [];
    });
    await has(page.locator("main tbody td"), cells);
    await enter(page, "Breakdown", "plan");
    await page.getByRole("cell", { name: "it's pro" }).first().waitFor();
    await lookBothWays(page, `${mode}-retention`);

    await goTo(page, "Funnels");
    await chooseRange(page);
    await press(page, "Add a step");
    // Later steps may come after the last day.
    const histories = everyone.map((_, person) => all.filter((it) => it.person === person));
    const funnel = (isFirst) => {
      const depths = histories.map((own) =>
        reached(own, (it) => within.includes(it) && isFirst(it)),
      );
      return [1, 2, 3].map((step) => depths.filter((it) => it >= step).length);
    };
    await has(
      page.locator("[data-step]"),
      funnel(() => true),
    );
    await press(page, "Add a filter of step 1");
    await enter(page, "Property of filter 1", "total");
    await choose(page, "Test of filter 1", "is under");
    await enter(page, "Value of filter 1", "2");
    await enter(page, "Breakdown", "plan");
    const byPlan = ["free", "it's pro"].map((plan) =>
      funnel((it) => it.total < 2 && it.plan === plan),
    );
    const expected = byPlan.toSorted((a, b) => b[0] - a[0]).flat();
    await has(page.locator("[data-step]"), expected);
    assert.equal(await page.locator(".incomplete").count(), 0);
    assert.match(await page.getByLabel("SQL", { exact: true }).innerText(), /window_funnel\(86400/);
    await page.getByLabel("Name of the chart").fill("Checkout");
    await press(page, "Save");
    await shows(page, "Saved.");
    await lookBothWays(page, `${mode}-funnel`);
    const link = page.url();
    await goTo(page, "Dashboard");
    await press(page.getByRole("row", { name: "Checkout" }), "Pin");
    await has(page.locator(".pinned h2"), ["Checkout", "Large orders"]);

    // A colleague follows the link, while events wait behind a worker that is down.
    const viewer = weir.cli("token", "create", "vic", "--role", "viewer", "--project", "default");
    await weir.send({ event: "order placed" });
    weir.cli("alerts", "add", "watch", "SELECT 1", "--every", "1s");
    await page.evaluate(() => sessionStorage.clear());
    await page.goto(link);
    await page.reload();
    await page.getByLabel("Token").fill(viewer);
    await page.keyboard.press("Enter");
    await has(page.locator("[data-step]"), expected);
    assert.equal(await page.getByRole("button", { name: "Save" }).count(), 0);
    const pages = [
      "Dashboard",
      "Trends",
      "Funnels",
      "Retention",
      "SQL",
      "Persons",
      "Catalog",
      "Live events",
      "Quarantine",
      "Data quality",
    ];
    await has(page.getByRole("navigation").getByRole("link"), pages);
    await weir.holdEvents();
    await weir.send({ event: "order placed", distinct_id: "late" });
    await goTo(page, "Dashboard");
    const caveats = page.locator(".pinned .incomplete");
    for (const words of [/1 item in quarantine/, /alert is open: .*watch/, /Events are pending/]) {
      for (let turn = 0; (await caveats.filter({ hasText: words }).count()) < 2; turn++) {
        assert.ok(turn < 60, String(words));
        await press(page, "Refresh");
        await page.waitForTimeout(1_000);
        await caveats.nth(1).waitFor();
      }
    }
    assert.equal(await page.getByRole("button", { name: /Unpin|Delete/ }).count(), 0);
    await lookBothWays(page, `${mode}-dashboard`);
  });

  test(`${mode}: SQL is completed and kept, the catalog has properties, and a privacy request is met`, async (t) => {
    const weir = await serve(t, settings());
    const order = (distinct_id, properties) => ({ event: "order placed", distinct_id, properties });
    await weir.send(
      {
        event: "$identify",
        distinct_id: "ann",
        properties: { $anon_distinct_id: "tablet", $set: { email: "ann@shop.example" } },
      },
      order("ann", { coupon: null, total: 5 }),
      order("tablet", { coupon: "X", total: "7" }),
      order("bo", { gift_for: "Ann@shop.example", total: 5 }),
    );
    await stored(weir, 4, "SELECT count(*) = 1 FROM property_definitions WHERE name = 'gift_for'");
    const page = await signedIn(t, weir, PHONE);
    page.on("dialog", (it) => it.accept());

    await goTo(page, "SQL");
    const editor = page.getByLabel("Query");
    await editor.fill("");
    for (const [typed, option] of [
      ["SELECT properties->>'gi", "gift_for"],
      [" FROM late_e", "late_events"],
      [" WHERE event = 'ord", "order placed"],
    ]) {
      await editor.pressSequentially(typed);
      await page.getByRole("option", { name: option }).click();
    }
    const written = "SELECT properties->>'gift_for' FROM late_events WHERE event = 'order placed'";
    assert.equal(await editor.innerText(), written);
    await press(page, "Funnel");
    await shows(page, "3 rows in");
    await page.locator("summary", { hasText: /^persons$/ }).click();
    await press(page, "Show some rows");
    await press(page, "Back to my query");
    assert.equal(await editor.innerText(), written);
    await editor.fill(`SELECT day::date, event, n FROM (VALUES ('2026-03-01', 'a', 1), ('2026-03-01', 'b', 2), ('2026-03-02', 'b', 4),
      ('2026-03-05', 'a', 3), ('2026-03-05', 'b', 1), ('2026-03-06', 'b', 2)) AS it(day, event, n)`);
    await press(page, "Run");
    await shows(page, "6 rows in");
    await press(page, "Chart");
    await page.getByRole("img", { name: "Chart of b, a" }).waitFor();
    await lookBothWays(page, `${mode}-sql`);
    for (const [name, days, gaps] of [
      ["thursdays", "'2026-01-01', '2026-01-08', '2026-01-15'", 1],
      ["weeks", "'2026-01-05', '2026-01-12', '2026-01-19'", 0],
      ["quarters", "'2026-01-01', '2026-04-01', '2026-07-01'", 0],
      ["months", "'2026-01-01', '2026-02-01', '2026-04-01'", 1],
    ]) {
      await editor.fill(`SELECT day::date, 1 AS ${name} FROM unnest(ARRAY[${days}]) AS day`);
      await press(page, "Run");
      await page.getByRole("img", { name: `Chart of ${name}` }).waitFor();
      assert.equal(await page.getByText("A line has a gap").count(), gaps, name);
    }
    await page.reload();
    await press(page, written);
    assert.equal(await editor.innerText(), written);

    await goTo(page, "Catalog");
    await page.getByRole("row", { name: /^order placed 3 / }).waitFor();
    await has(page.locator("section", { hasText: "Type changes" }).locator("td:first-child"), [
      "total",
    ]);
    await press(page, "order placed");
    const dialog = page.getByRole("dialog");
    await dialog.getByRole("row", { name: 'coupon string 1 "X"' }).waitFor();
    await dialog
      .getByRole("row", { name: /^total (number, string|string, number) 3 5, "7"/ })
      .waitFor();
    await lookBothWays(page, `${mode}-catalog`);
    await press(dialog, "Close");

    await goTo(page, "Persons");
    const lookUp = async (text) => (
      await page.getByLabel("E-mail address, id or value").fill(text),
      press(page, "Look up")
    );
    await lookUp("tablet ");
    const personId = await page.locator("main code").innerText();
    for (const text of [personId, "ANN@shop.example"]) {
      await lookUp("nobody");
      await shows(page, "No person and no event has this id");
      await lookUp(text);
      await shows(page, "linked it to ann");
    }
    await press(page, "order placed");
    await dialog.getByRole("link", { name: personId }).waitFor();
    await lookBothWays(page, `${mode}-trace`);
    await press(dialog, "Close");
    await lookBothWays(page, `${mode}-person`);
    await press(page, "Undo this merge");
    await shows(page, "tablet is a person of its own now.");
    const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Export")]);
    const records = fs
      .readFileSync(await download.path(), "utf8")
      .trim()
      .split("\n")
      .map(JSON.parse);
    assert.deepEqual(
      records.map((it) => it.event?.distinct_id ?? it.person.properties.email),
      ["ann@shop.example", "ann", "ann"],
    );
    await press(page, "Erase…");
    await shows(dialog, "1 person, with 1 distinct id, 2 events and 0 items");
    await dialog.getByRole("row", { name: /^bo order placed 1 / }).waitFor();
    await lookBothWays(page, `${mode}-erase`);
    await dialog.getByLabel("Type erase to confirm").fill("erase");
    await press(dialog, "Erase");
    await shows(page, "Erased 2 events");

    await goTo(page, "People");
    await page.getByLabel("Name", { exact: true }).fill("dana");
    await page.getByLabel("Role").selectOption("analyst");
    await page.getByLabel("default").check();
    await press(page, "Create token");
    await shows(page, /weir_\w{48}/);
    await shows(page, "analyst in default");
    await lookBothWays(page, `${mode}-people`);
    await goTo(page, "Audit log");
    await has(page.locator("main td:nth-child(3)"), [
      "change a token",
      "erase",
      "export a person",
      "split a person",
    ]);
    await lookBothWays(page, `${mode}-audit`);
  });
}

test("from the demo's link, a saved funnel is five steps away", async (t) => {
  const { line } = await start(t, ["demo"], {}, "stdout", /#token=/);
  const page = await open(t, line.trim());
  await goTo(page, "Funnels");
  await press(page, "Add a step");
  await page.locator("[data-step='3']").waitFor();
  await page.getByLabel("Name of the chart").fill("Checkout");
  // Leaving the field runs the query, which must not move the button.
  await page.getByLabel("Breakdown").fill("$browser");
  await page.getByRole("button", { name: "Save" }).click({ delay: 150 });
  await shows(page, "The latest to begin may still convert");
  await look(page, "demo-funnel");
  await page.getByRole("link", { name: "the dashboard" }).click();
  await page.getByRole("link", { name: "Checkout" }).click();
  await shows(page, "3. order placed");
  // A link may be older than the chart that it names.
  const asked = new Promise((resolve) => page.once("dialog", (it) => resolve(it.dismiss())));
  await press(page, "Save");
  await asked;

  await goTo(page, "Trends");
  await shows(page, "The last day is not over yet");
  await goTo(page, "Retention");
  await shows(page.locator("main tbody"), /% so far/);
});

test("a save that ends late leaves the address of the page that is open by then", async (t) => {
  const weir = await serve(t);
  await weir.send({ event: "order placed", distinct_id: "ann" });
  await stored(weir, 1, "SELECT count(*) = 1 FROM event_definitions");
  const page = await signedIn(t, weir);
  await goTo(page, "Trends");
  await page.getByLabel("Name of the chart").fill("Orders");
  const held = new Promise((resolve) =>
    page.route("**/api/charts", (it) =>
      it.request().method() === "POST" ? resolve(it) : it.continue(),
    ),
  );
  await press(page, "Save");
  await goTo(page, "Catalog");
  await page.getByRole("heading", { name: "Catalog" }).waitFor();
  const save = await held;
  await Promise.all([page.waitForResponse("**/api/charts"), save.continue()]);
  await page.waitForTimeout(500);
  assert.equal(new URL(page.url()).hash, "#catalog");
  assert.equal((await weir.get("charts")).length, 1);
});
