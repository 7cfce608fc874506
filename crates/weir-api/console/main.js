// The frame, and which page is shown.
import { Failure, token } from "./api.js";
import { badge, button, fill, h, notice, quiet, refresh, stack } from "./dom.js";
import { timeOfDay } from "./format.js";
import { toneOf } from "./health.js";
import { catalog } from "./pages/catalog.js";
import { dashboard } from "./pages/dashboard.js";
import { destinations } from "./pages/destinations.js";
import { insight } from "./pages/insight.js";
import { live } from "./pages/live.js";
import { overview } from "./pages/overview.js";
import { audit, people } from "./pages/people.js";
import { person } from "./pages/person.js";
import { projects } from "./pages/projects.js";
import { quality } from "./pages/quality.js";
import { quarantine } from "./pages/quarantine.js";
import { senders } from "./pages/senders.js";
import { workbench } from "./pages/sql.js";
import { logo, showSignIn, signOut, takeTokenFromLink, takeTokenFromProvider } from "./sign-in.js";
import {
  askForProjects,
  askForStatus,
  chooseProject,
  isOffline,
  keepAsking,
  may,
  onNews,
  onWarnings,
  state,
} from "./state.js";

const [anyone, isOperator] = [() => true, () => may("operator", null)];
/** @type {[address: string, title: string, page: Page, isAllowed: () => boolean][]} */
const PAGES = [
  ["overview", "Overview", overview, isOperator],
  ["dashboard", "Dashboard", dashboard, anyone],
  ["trend", "Trends", insight("trend"), anyone],
  ["funnel", "Funnels", insight("funnel"), anyone],
  ["retention", "Retention", insight("retention"), anyone],
  ["sql", "SQL", workbench, anyone],
  ["person", "Persons", person, anyone],
  ["catalog", "Catalog", catalog, anyone],
  ["live", "Live events", live, anyone],
  ["quarantine", "Quarantine", quarantine, anyone],
  ["quality", "Data quality", quality, anyone],
  ["senders", "Hot keys", senders, isOperator],
  ["destinations", "Destinations", destinations, isOperator],
  ["projects", "Projects", projects, () => may("admin")],
  ["people", "People", people, () => may("admin", null)],
  ["audit", "Audit log", audit, () => may("admin")],
];
const CHARTS = ["trend", "funnel", "retention"];

const root = document.documentElement;
/** @type {(error: unknown) => boolean} */
const isUnauthorised = (error) => error instanceof Failure && error.status === 401;

async function enter() {
  try {
    await takeTokenFromProvider();
    if (!token.get()) return showSignIn(null, enter);
    await askForProjects();
    if (state.projects.length === 0)
      throw new Error("None of your projects exists on this server.");
    chooseProject(sessionStorage.getItem("project") ?? localStorage.getItem("project"));
    await askForStatus();
    if (state.failure) throw state.failure;
  } catch (error) {
    const wrong = "That token is wrong, has expired, or is a read token, which is for SQL alone.";
    return showSignIn(
      notice(isUnauthorised(error) ? wrong : /** @type {Error} */ (error).message, "bad"),
      enter,
    );
  }
  showFrame();
  keepAsking();
}

function themeChoice() {
  const names = ["system", "light", "dark"];
  const options = names.map((name) =>
    h("option", { value: name, selected: name === root.dataset.theme }, `Theme: ${name}`),
  );
  const onchange = () => localStorage.setItem("theme", (root.dataset.theme = choice.value));
  /** @type {HTMLSelectElement} */
  const choice = h("select", { "aria-label": "Theme", onchange }, ...options);
  return choice;
}

/** @type {() => [string, URLSearchParams]} */
function addressed() {
  const [address, query] = location.hash.slice(1).split(/\?(.*)/);
  return [address, new URLSearchParams(query)];
}

function showFrame() {
  const [main, warnings, health] = [
    h("main", { tabindex: "-1" }),
    stack(),
    h("a", { href: isOperator() ? "#overview" : "#quality" }),
  ];
  const outage = h("p", { class: "outage", role: "alert", hidden: true });
  const links = PAGES.map(([address, title]) => h("a", { href: `#${address}` }, title));
  /** @type {HTMLSelectElement} */
  const project = h("select", {
    "aria-label": "Project",
    onchange: () => {
      chooseProject(project.value);
      // The address of a person or a chart names the old project.
      if (addressed()[1].has("project")) history.pushState(null, "", `#${addressed()[0]}`);
      showPage();
    },
  });
  const footer = h(
    "footer",
    {},
    themeChoice(),
    button("Sign out", signOut),
    quiet(`${state.me?.name} · Weir ${state.me?.version}`),
  );
  const side = h(
    "header",
    { class: "side" },
    h("div", { class: "brand" }, logo(), "Weir", health),
    project,
    h("nav", {}, ...links),
    footer,
  );
  const skip = button("Skip to the page", () => main.focus(), { class: "skip" });
  fill(document.body, skip, h("div", { class: "frame" }, side, h("div", {}, outage, main)));

  let [visit, title] = [new AbortController(), ""];
  function showHealth() {
    // The query in the editor stays, for whoever signs in again.
    if (isUnauthorised(state.failure) && token.get()) return (token.set(null), location.reload());
    const verdict = (root.dataset.health = isOffline()
      ? "offline"
      : (state.outline?.health ?? "unknown"));
    document.title = `${verdict === "ok" ? "" : `(${verdict}) `}${title} · Weir`;
    refresh(health, badge(verdict, toneOf(verdict)));
    outage.hidden = !isOffline();
    refresh(
      outage,
      `The server does not answer. What you see is from ${timeOfDay(new Date(state.heardAt).toISOString())} UTC.`,
    );
    refresh(
      project,
      may("viewer", null) && h("option", { value: "" }, "All projects"),
      ...state.projects.map((name) => h("option", {}, name)),
    );
    if (project.value !== (state.project ?? "")) project.value = state.project ?? "";
    project.hidden = state.projects.length < 2;
  }

  function showPage() {
    const [address, parameters] = addressed();
    const linked = parameters.get("project");
    // A link chooses its project. A chart names its own, so it leaves "All projects" as it is.
    const follows = address === "sql" || (CHARTS.includes(address) && state.project !== null);
    if (follows && linked && state.projects.length > 1 && may("viewer", linked))
      chooseProject(linked);
    const allowed = PAGES.filter((it) => it[3]());
    const page = allowed.find((it) => it[0] === address) ?? allowed[0];
    visit.abort();
    document.querySelectorAll("dialog").forEach((it) => it.close());
    [visit, title] = [new AbortController(), page[1]];
    links.forEach((link, at) => {
      link.ariaCurrent = PAGES[at] === page ? "page" : null;
      link.hidden = !allowed.includes(PAGES[at]);
    });
    links[PAGES.indexOf(page)].scrollIntoView({ block: "nearest", inline: "center" });
    fill(warnings);
    fill(main, warnings, ...page[2](visit.signal, parameters));
    showHealth();
  }

  addEventListener(
    "hashchange",
    () => (showPage(), scrollTo(0, 0), main.focus({ preventScroll: true })),
  );
  document.addEventListener("visibilitychange", showHealth);
  setInterval(showHealth, 1_000);
  onWarnings((all) => refresh(warnings, ...all.map((it) => notice(it, "warn"))));
  showPage();
  onNews(undefined, showHealth);
}

root.dataset.theme = localStorage.getItem("theme") ?? "system";
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());
takeTokenFromLink();
enter();
