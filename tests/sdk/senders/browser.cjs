// Opens a page script in Chromium, on another site than Weir's so that CORS applies.
// Requests are never intercepted: Playwright would then answer the preflights itself.
const { once } = require("node:events");
const http = require("node:http");
const path = require("node:path");
const esbuild = require("esbuild");
const { chromium } = require("playwright-core");

const [script, scenario, key, host, options] = process.argv.slice(2);

// Only loopback resolves, so an SDK that falls back to its default host fails the test.
const FLAGS = [
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
  "--no-proxy-server",
];

const HEAD = '<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">';
const SHOP = `${HEAD}<title>Shop</title><button id="buy">Buy</button><script src="/app.js"></script>`;

async function serveSite() {
  const { outputFiles } = esbuild.buildSync({
    entryPoints: [path.join(__dirname, script)],
    nodePaths: [process.env.NODE_PATH],
    bundle: true,
    write: false,
    logLevel: "error",
  });
  const files = { "/shop": SHOP, "/app.js": outputFiles[0].text };
  const site = http.createServer(({ url }, response) => {
    response.setHeader("content-type", url.endsWith(".js") ? "text/javascript" : "text/html");
    response.end(files[url] ?? HEAD);
  });
  await once(site.listen(0, "127.0.0.1").unref(), "listening");
  return `http://localhost:${site.address().port}`;
}

async function visit(browser, site, userAgent) {
  const page = await browser.newPage({ userAgent });
  page.on("pageerror", console.error);
  page.on("console", (message) => {
    if (["error", "warning"].includes(message.type())) console.error(message.text());
  });
  await page.goto(`${site}/shop`);
  await page.evaluate((settings) => window.app.start(settings), {
    key,
    host,
    options: JSON.parse(options),
  });
  return page;
}

// What a page cannot do to itself. Any other scenario is a function of the page script.
const journeys = {
  async click(page) {
    await page.click("#buy");
  },
  async two_visitors(first, site) {
    const second = await visit(first.context().browser(), site, "Mozilla/5.0 Firefox/150.0");
    await first.evaluate(() => window.app.order());
    await second.evaluate(() => window.app.order());
  },
  async leave(page, site) {
    await page.evaluate(() => window.app.leave());
    await page.waitForURL(`${site}/elsewhere`);
    return page.evaluate(() => sessionStorage.beacon);
  },
};

async function main() {
  const site = await serveSite();
  const browser = await chromium.launch({ executablePath: process.env.SDK_CHROMIUM, args: FLAGS });
  try {
    const page = await visit(browser, site);
    const inPage = () => page.evaluate((name) => window.app[name](), scenario);
    console.log(JSON.stringify((await (journeys[scenario] ?? inPage)(page, site)) ?? null));
    await once(process.stdin.resume(), "end");
  } finally {
    await browser.close();
  }
}

main();
