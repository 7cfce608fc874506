// Getting a token: typed, from a link, or from an OpenID provider.
import { endSession, finishSignIn, get, startSignIn, token } from "./api.js";
import { button, fill, form, h, load, loaded, stack } from "./dom.js";
import { historyKey } from "./state.js";

export const logo = () => h("img", { src: "console/icon.svg", alt: "" });

/** Forgets the token, and what its holder has typed. */
export async function signOut() {
  // A session that cannot be ended now still expires.
  await Promise.allSettled([endSession(AbortSignal.timeout(5_000))]);
  localStorage.removeItem(historyKey());
  sessionStorage.clear();
  location.reload();
}

/** Takes the token from the link that `weir demo` prints. A fragment is sent to no server. */
export function takeTokenFromLink() {
  if (!location.hash.startsWith("#token=")) return false;
  token.set(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
  return true;
}

/** Finishes a sign-in, if the provider has just sent the browser back. */
export async function takeTokenFromProvider() {
  const [answer, kept] = [new URLSearchParams(location.search), sessionStorage.getItem("sign-in")];
  if (!answer.has("state")) return;
  const { state, nonce, verifier, address } = JSON.parse(kept ?? "{}");
  sessionStorage.removeItem("sign-in");
  history.replaceState(null, "", location.pathname + (address ?? ""));
  if (answer.get("state") !== state)
    throw new Error("This tab has not started that sign-in. Try again.");
  const code = answer.get("code");
  if (!code)
    throw new Error(
      `The provider refuses: ${answer.get("error_description") ?? answer.get("error")}`,
    );
  token.set((await finishSignIn({ code, nonce, verifier })).token);
}

/** @type {(complaint: Child, enter: () => unknown) => void} */
export function showSignIn(complaint, enter) {
  const input = h("input", {
    type: "password",
    required: true,
    "aria-label": "Token",
    placeholder: "Token",
    autocomplete: "current-password",
  });
  const submit = () => (token.set(input.value.replace(/[^!-~]/g, "")), enter());
  const outcome = stack(complaint);
  const leave = () =>
    load(outcome, async () => {
      const { url, ...started } = await startSignIn();
      sessionStorage.setItem("sign-in", JSON.stringify({ ...started, address: location.hash }));
      location.assign(url);
      return [];
    });
  const hint = [
    "Use your own token, or the admin token. That is in the file ",
    h("code", {}, "admin-token"),
    " of the data directory, unless the server was given ",
    h("code", {}, "WEIR_ADMIN_TOKEN"),
    ".",
  ];
  const content = [
    h("h1", { class: "brand" }, logo(), "Weir"),
    outcome,
    loaded(async () => [
      (await get("sign-in")) && button("Sign in with SSO", leave, { class: "primary" }),
    ]),
    h("p", { class: "quiet" }, ...hint),
    form(submit, input, h("button", { class: "primary" }, "Sign in")),
  ];
  fill(document.body, h("main", { class: "card sign-in" }, ...content));
  input.focus();
}
