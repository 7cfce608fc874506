// Signing in at a real OpenID provider, node-oidc-provider, on loopback.
const assert = require("node:assert/strict");
const { generateKeyPairSync } = require("node:crypto");
const { once } = require("node:events");
const http = require("node:http");
const { test } = require("node:test");
const { pathToFileURL } = require("node:url");
const { goTo, look, open, press, serve, shows } = require("./harness.cjs");

const SECRET = "the-clients-secret";
const GROUPS = { dana: ["data", "bloggers"], olli: ["on-call"], guest: ["sales"] };

async function listen(t) {
  const server = http.createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => (server.close(), server.closeAllConnections()));
  return [server, `http://127.0.0.1:${server.address().port}`];
}

async function provide(server, issuer, consoleUrl) {
  const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")));
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({
    format: "jwk",
  });
  const provider = new Provider(issuer, {
    clients: [{ client_id: "weir", client_secret: SECRET, redirect_uris: [consoleUrl] }],
    jwks: { keys: [key] },
    cookies: { keys: ["a key for cookies"] },
    claims: { email: ["email", "email_verified"], profile: ["groups"] },
    // Its own pages load a font from another host.
    features: { devInteractions: { enabled: false } },
    renderError: (context, out) => (context.body = JSON.stringify(out)),
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    findAccount: (_, accountId) => ({
      accountId,
      claims: () => ({
        sub: accountId,
        email: `${accountId}@staff.example`,
        email_verified: accountId !== "guest",
        groups: GROUPS[accountId],
      }),
    }),
  });
  const others = provider.callback();
  server.on("request", async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return others(request, response);
    const accountId = new URL(request.url, issuer).searchParams.get("login");
    if (!accountId)
      return response
        .setHeader("content-type", "text/html")
        .end('<form><input name="login" aria-label="Login"></form>');
    const grant = new provider.Grant({ accountId, clientId: "weir" });
    grant.addOIDCScope("openid email profile");
    await provider.interactionFinished(request, response, {
      login: { accountId },
      consent: { grantId: await grant.save() },
    });
  });
}

test("a provider's groups give roles, a link survives the sign-in, and signing out ends the token", async (t) => {
  const [[server, issuer], [placeholder, admin]] = [await listen(t), await listen(t)];
  await provide(server, issuer, `${admin}/`);
  await new Promise((resolve) => placeholder.close(resolve));
  const weir = await serve(t, {
    WEIR_ADMIN: new URL(admin).host,
    WEIR_OIDC_ISSUER: issuer,
    WEIR_OIDC_CLIENT_ID: "weir",
    WEIR_OIDC_CLIENT_SECRET: SECRET,
    WEIR_OIDC_CONSOLE_URL: admin,
    WEIR_OIDC_ROLES: "data=viewer@default, bloggers=analyst@blog, on-call=operator",
  });
  ["blog", "secret"].forEach((it) => weir.cli("project", "create", it));
  const page = await open(t, `${admin}/#catalog`, {}, [issuer]);
  const signIn = async (name) => {
    await page.context().clearCookies();
    await press(page, "Sign in with SSO");
    await page.getByLabel("Login").fill(name);
    await page.keyboard.press("Enter");
  };
  const call = (token, path, body) =>
    fetch(`${admin}/api/${path}`, {
      method: body && "POST",
      body,
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    });

  await signIn("guest");
  await shows(
    page,
    "oidc:guest (guest@staff.example) is in no group that oidc.roles gives a role. The provider names sales",
  );
  await look(page, "sign-in");
  const [finish] = await Promise.all([page.waitForRequest("**/sign-in/finish"), signIn("dana")]);
  await page.getByRole("heading", { name: "Catalog" }).waitFor();
  assert.equal(page.url(), `${admin}/#catalog`);
  assert.deepEqual(
    await page.getByLabel("Project", { exact: true }).locator("option").allTextContents(),
    ["blog", "default"],
  );
  const token = await page.evaluate(() => sessionStorage.getItem("token"));
  assert.deepEqual((await (await call(token, "me")).json()).projects, {
    blog: "analyst",
    default: "viewer",
  });
  assert.equal(
    (await call("", "sign-in/finish", finish.postData())).status,
    502,
    "a code works once",
  );
  await press(page, "Sign out");
  await page.getByLabel("Token").waitFor();
  assert.equal((await call(token, "me")).status, 401);

  // A code that is good, but was not asked for with this state, this nonce or this verifier.
  await page.goto(`${admin}/?code=theirs&state=theirs`);
  await shows(page, "This tab has not started that sign-in.");
  for (const [member, cause] of [
    ["nonce", /failed: .*nonce/i],
    ["verifier", /failed: .*grant/i],
  ]) {
    const changed = (route) =>
      route.continue({ postData: { ...route.request().postDataJSON(), [member]: "x".repeat(43) } });
    await page.route("**/sign-in/finish", changed, { times: 1 });
    await signIn("olli");
    await shows(page, cause);
  }

  await signIn("olli");
  await goTo(page, "Hot keys");
  assert.equal(await page.getByRole("link", { name: "People" }).count(), 0);
  assert.match(
    weir.cli("audit-log", "--format", "csv"),
    /oidc:olli@staff.example,sign in,,"subject olli, as operator in all projects"/,
  );
  weir.cli("token", "revoke", "oidc:olli@staff.example");
  await page.getByLabel("Token").waitFor();
});
