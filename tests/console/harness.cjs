// A server, and a browser that fails the test if a page throws or calls any other host.
const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const path = require("node:path");
const readline = require("node:readline");
const { chromium } = require("playwright-core");

const [KEY, TOKEN] = ["test_key", "test-admin-token"];
const BINARY = process.env.CONSOLE_BINARY;

function needed(name) {
  assert.ok(
    process.env[name],
    `${name} is not set. Run scripts/test, or eval "$(scripts/services start)"`,
  );
  return process.env[name];
}

/** Settings for each mode. In a cluster, a server has names of its own. */
const MODES = {
  embedded: () => ({}),
  cluster() {
    const [name, postgres] = [
      `test_${randomUUID().replaceAll("-", "")}`,
      needed("WEIR_POSTGRES_URL"),
    ];
    execFileSync("psql", ["-Xq", postgres, "-c", `CREATE SCHEMA ${name}`]);
    return {
      WEIR_KAFKA_BROKERS: needed("WEIR_KAFKA_BROKERS"),
      WEIR_KAFKA_PREFIX: name,
      WEIR_KAFKA_PARTITIONS: "2",
      WEIR_IDENTITY_PARTITIONS: "2",
      WEIR_CLICKHOUSE_URL: needed("WEIR_CLICKHOUSE_URL"),
      WEIR_CLICKHOUSE_DATABASE: name,
      WEIR_POSTGRES_URL: `${postgres}${postgres.includes("?") ? "&" : "?"}options=-csearch_path%3D${name}`,
    };
  },
};

const PHONE = { viewport: { width: 375, height: 700 }, colorScheme: "dark" };
const DESK = { viewport: { width: 1280, height: 800 }, colorScheme: "light" };

/** The latest process in each directory. */
const servers = new Map();

/** Starts a command, and returns once a line of one of its streams matches. */
async function start(t, args, env, stream, pattern, given) {
  const home = given ?? fs.mkdtempSync(path.join(os.tmpdir(), "weir-console-"));
  const server = spawn(BINARY, args, { cwd: home, env: { ...env, TMPDIR: home } });
  const ended = once(server, "exit");
  servers.set(home, { server, ended });
  t.after(async () => {
    servers.get(home).server.kill("SIGKILL");
    await servers.get(home).ended;
    fs.rmSync(home, { recursive: true, force: true });
  });
  const seen = [];
  for await (const line of readline.createInterface(server[stream])) {
    if (pattern.test(line)) {
      [server.stdout, server.stderr].forEach((it) => it.resume());
      return { server, home, ended, line };
    }
    seen.push(line);
  }
  assert.fail(`it has ended: ${seen.join("\n")}`);
}

async function serve(t, settings = {}) {
  const addresses = { WEIR_LISTEN: "127.0.0.1:0", WEIR_ADMIN: "127.0.0.1:0" };
  const env = { WEIR_KEY: KEY, WEIR_ADMIN_TOKEN: TOKEN, ...addresses, ...settings };
  const launch = (variables, home) =>
    start(t, ["serve"], variables, "stderr", /Weir is running/, home);
  const { server, home, ended, line } = await launch(env);
  const { capture, admin } = JSON.parse(line);
  const send = async (...batch) => {
    const body = JSON.stringify({ api_key: KEY, batch });
    assert.equal((await fetch(`${capture}/batch/`, { method: "POST", body })).status, 200);
  };
  const cliWithInput = (input, ...args) =>
    execFileSync(BINARY, args, { cwd: home, env: {}, encoding: "utf8", input });
  const cli = (...args) => cliWithInput("", ...args);
  const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
  const get = async (name) => (await fetch(`${admin}/api/${name}`, { headers })).json();
  /** Sends later events to a worker that never answers them. */
  const holdEvents = async () => {
    const worker = http.createServer((_, response) => response.writeHead(503).end());
    await once(worker.listen(0, "127.0.0.1"), "listening");
    t.after(() => (worker.close(), worker.closeAllConnections()));
    const body = JSON.stringify({
      change: { urls: [`http://127.0.0.1:${worker.address().port}`] },
    });
    await fetch(`${admin}/api/transform`, { method: "POST", headers, body });
  };
  const restart = async () => {
    server.kill("SIGTERM");
    await ended;
    await launch(
      { ...env, WEIR_LISTEN: new URL(capture).host, WEIR_ADMIN: new URL(admin).host },
      home,
    );
  };
  return { server, capture, admin, send, cli, cliWithInput, get, holdEvents, restart };
}

/** Until so many events are stored, and a query says true. */
async function stored(weir, count, query = "SELECT true") {
  const isTrue = () => weir.cli("sql", query, "--format", "csv").includes("true");
  for (let turn = 0; (await weir.get("status")).accounting.stored < count || !isTrue(); turn++) {
    assert.ok(turn < 240, `never stored: ${count}, with ${query}`);
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}

async function open(t, url, options = {}, otherOrigins = []) {
  const browser = await chromium.launch({
    executablePath: process.env.CONSOLE_CHROMIUM,
    args: ["--no-proxy-server"],
  });
  const [page, faults] = [await browser.newPage(options), []];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (it) => /Content Security|Trusted/.test(it.text()) && faults.push(it.text()));
  page.on(
    "request",
    (it) =>
      [new URL(url).origin, ...otherOrigins].includes(new URL(it.url()).origin) ||
      faults.push(it.url()),
  );
  t.after(() => browser.close());
  t.after(() => assert.deepEqual(faults, []));
  await page.goto(url);
  return page;
}

/** Checks that the page fits its window. CONSOLE_SCREENSHOTS names a directory for pictures of it. */
async function look(page, name) {
  const { width } = page.viewportSize();
  const directory = process.env.CONSOLE_SCREENSHOTS;
  const fullPage = (await page.getByRole("dialog").count()) === 0;
  if (directory) await page.screenshot({ path: path.join(directory, `${name}.png`), fullPage });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, name);
}

/** Like `look`, for a page on a phone in the dark: first on a desk in the light, and then as it was. */
async function lookBothWays(page, name) {
  for (const [device, { viewport, colorScheme }] of Object.entries({ desk: DESK, phone: PHONE })) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    // A chart follows its new width in the frame after the layout.
    await page.evaluate(
      () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))),
    );
    await look(page, `${name}-${device}`);
  }
}

const signedIn = (t, weir, options) => open(t, `${weir.admin}/#token=${TOKEN}`, options);
const goTo = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();
const press = (place, name) => place.getByRole("button", { name, exact: true }).first().click();
const shows = (place, text) => place.getByText(text).filter({ visible: true }).first().waitFor();

module.exports = {
  MODES,
  PHONE,
  TOKEN,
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
};
