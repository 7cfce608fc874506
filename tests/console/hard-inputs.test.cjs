// Steps on which a console easily misleads, or loses what its user has typed.
const assert = require("node:assert/strict");
const { test } = require("node:test");
const { PHONE, goTo, look, press, serve, shows, signedIn, stored } = require("./harness.cjs");

test("after a restart the overview has its past, and live events has no hole", async (t) => {
  const weir = await serve(t);
  await weir.send(
    ...Array.from({ length: 130 }, (_, at) => ({ event: "before", distinct_id: `u${at}` })),
  );
  await stored(weir, 130);
  const page = await signedIn(t, weir);
  const [first] = await weir.get("history");
  await goTo(page, "Live events");
  const rows = page.locator("main tbody tr");
  await rows.nth(99).waitFor();
  assert.equal(await rows.count(), 100);
  await press(page, "Show earlier events");
  await rows.nth(129).waitFor();

  await page.route("**/api/tail", (it) => it.abort());
  await weir.restart();
  await weir.send({ event: "unseen", distinct_id: "u" });
  await page.unroute("**/api/tail");
  await page.mouse.move(0, 0);
  await shows(page, "unseen");
  assert.equal(await rows.count(), 131);
  assert.deepEqual((await weir.get("history"))[0], first);

  // The page asks for ever longer times, so this is what it finds of events that are days old.
  await page.route("**/api/sql", (it) => {
    const query = it.request().postDataJSON();
    return it.continue({
      postData: { ...query, sql: query.sql.replace("now()", "now() + INTERVAL '40 days'") },
    });
  });
  await page.getByLabel("Distinct id", { exact: true }).fill("u7");
  await page.keyboard.press("Enter");
  await page.waitForURL(/id=u7/);
  await page.getByRole("link", { name: "u7", exact: true }).waitFor();
});

test("a long id stays in its card, is cut between characters, and can be forced and blocked", async (t) => {
  const weir = await serve(t);
  const id = `${"a".repeat(291)}${"👩‍👩‍👧".repeat(15)}`;
  const poll = () =>
    weir.send(...Array.from({ length: 150 }, () => ({ event: "polled", distinct_id: id })));
  await poll();
  await weir.send({
    event: "$set",
    distinct_id: "b".repeat(5_000),
    properties: { $set: { a: 1 } },
  });
  await stored(weir, 151);
  const page = await signedIn(t, weir, PHONE);
  page.on("dialog", (it) => it.accept());
  for (const [sought, title] of [
    [id, `${"a".repeat(291)}👩‍👩‍👧…`],
    ["b".repeat(5_000), `${"b".repeat(300)}…`],
  ]) {
    await goTo(page, "Persons");
    await page.getByLabel("E-mail address, id or value").fill(sought);
    await page.keyboard.press("Enter");
    const heading = page.getByRole("heading", { name: title, exact: true });
    assert.ok((await heading.boundingBox()).width < PHONE.viewport.width);
    await look(page, "long-id");
  }

  await goTo(page, "Hot keys");
  await press(page, `Force to overflow: default:${id}`);
  await shows(page, /^forced$/);
  await poll();
  assert.equal(
    (await weir.get("status")).topics.find((it) => it.topic === "overflow").accepted,
    150,
  );
  await press(page, `Block: default:${id}`);
  await page
    .getByRole("dialog")
    .getByRole("row", { name: /^127.0.0.1 \d+ 1 / })
    .waitFor();
  await look(page, "block");
  await press(page.getByRole("dialog"), "Block");
  await shows(page, "127.0.0.1/32");
  await assert.rejects(poll(), /403/);
});

test("quarantine follows new items and keeps a correction, and a trace leads to its item", async (t) => {
  const weir = await serve(t);
  const page = await signedIn(t, weir);
  await page.route("**/api/sql", (it) => it.abort());
  await goTo(page, "Quarantine");
  await shows(page, "The server does not answer.");
  await page.unroute("**/api/sql");
  await shows(page, "Nothing is in quarantine.");
  await weir.send({ distinct_id: "nameless" });
  await page.locator("tbody button").click();
  await page.getByLabel("Original").fill("half done");
  await page.keyboard.press("Escape");

  await goTo(page, "Live events");
  await page.getByLabel("Uuid, message id or distinct id").fill("nameless");
  await page.keyboard.press("Enter");
  await page
    .getByRole("dialog")
    .getByRole("link", { name: /^quarantined/ })
    .click();
  await shows(page, "This is your correction from before.");
  assert.equal(await page.getByLabel("Original").inputValue(), "half done");
});

test("a double click makes one token, a new project shows, and a reload keeps the chosen one", async (t) => {
  const weir = await serve(t);
  weir.cli("project", "create", "blog");
  const page = await signedIn(t, weir);
  const project = page.getByLabel("Project", { exact: true });
  await project.selectOption("blog");
  await goTo(page, "Projects");
  await page.route("**/api/projects", (it) => setTimeout(() => it.continue(), 300));
  await page.getByLabel("Name of a new read token").fill("bi");
  await page.getByRole("button", { name: "Create token" }).dblclick({ delay: 80 });
  await shows(page, /weir_read_\w{48}/);
  await page.getByLabel("Name of a new project").fill("docs");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "docs" }).waitFor();
  await page.reload();
  assert.equal(await project.inputValue(), "docs");
  await project.selectOption({ label: "All projects" });
  await page.goto(`${weir.admin}/#trend?project=blog`);
  await page.reload();
  await shows(page, "or how many persons do them, in blog");
  assert.equal(await project.inputValue(), "");
  assert.equal(weir.cli("audit-log", "--format", "csv").match(/add_token/g).length, 1);
});
