// Elements. A string only ever becomes a text node, and the server's policy forbids any other way.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | undefined | ((event: any) => unknown)>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (value || value === "") element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return children.filter((child) => child !== null && child !== undefined && child !== false);
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...present(children));
}

/**
 * Like `fill`, but leaves alone what would look the same, and with it focus, scrolling and selection.
 * So a button's action must follow from what is shown beside it.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function refresh(parent, ...children) {
  const fresh = [...h("div", {}, ...children).childNodes];
  const old = [...parent.childNodes];
  old.slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, at) => {
    const isSameShell = old[at]?.cloneNode().isEqualNode(node.cloneNode());
    if (!old[at]) parent.appendChild(node);
    else if (isSameShell && node.nodeName !== "BUTTON") refresh(old[at], ...node.childNodes);
    else if (!old[at].isEqualNode(node)) old[at].replaceWith(node);
  });
}

/** @type {(title: Child, aside: Child, ...children: Child[]) => HTMLElement} */
export const card = (title, aside, ...children) =>
  h(
    "section",
    { class: "card" },
    h("header", { class: "row" }, h("h2", {}, title), aside),
    ...children,
  );

/** @type {(...children: Child[]) => HTMLElement} */
export const stack = (...children) => h("div", { class: "stack" }, ...children);

/** @type {(...children: Child[]) => HTMLElement} */
export const row = (...children) => h("div", { class: "row" }, ...children);

/** @type {(...children: Child[]) => HTMLElement} */
export const quiet = (...children) => h("span", { class: "quiet" }, ...children);

/** @type {(text: string, tone?: Tone) => HTMLElement} */
export const badge = (text, tone = "plain") =>
  h("span", { class: "badge", "data-tone": tone }, text);

/** @type {(text: string, tone?: Tone) => HTMLElement} */
export const notice = (text, tone = "plain") =>
  h("p", { class: "notice", "data-tone": tone, role: tone === "bad" ? "alert" : "status" }, text);

/** @type {(label: string, value?: string | null) => HTMLInputElement} */
export const field = (label, value) =>
  h("input", {
    "aria-label": label,
    placeholder: label,
    size: String(Math.max(20, label.length)),
    value: value ?? "",
    autocapitalize: "off",
    spellcheck: "false",
  });

/** @type {(label: string, options: [value: string, text: string][], chosen: string, onChange?: (value: string) => unknown) => HTMLSelectElement} */
export function choice(label, options, chosen, onChange) {
  const all = options.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onChange?.(event.target.value) },
    ...all,
  );
}

/** @type {(chosen: string, onChange: (zone: string) => unknown) => HTMLSelectElement} */
export function zoneChoice(chosen, onChange) {
  const zones = [...new Set(["UTC", chosen, ...Intl.supportedValuesOf("timeZone")])];
  return choice(
    "Time zone",
    zones.map((it) => [it, it]),
    chosen,
    onChange,
  );
}

/** @type {(control: HTMLElement, placeholder?: string) => HTMLElement} Shows a control's name above it. */
export function labelled(control, placeholder = "") {
  if (control instanceof HTMLInputElement) control.placeholder = placeholder;
  return h(
    "div",
    { class: "labelled" },
    h("span", { "aria-hidden": "true" }, control.ariaLabel),
    control,
  );
}

/** @type {(element: HTMLElement, action: () => unknown) => Promise<void>} So a double click acts once. */
async function unlessBusy(element, action) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await action();
  } finally {
    element.ariaBusy = null;
  }
}

/** @type {(action: () => unknown, ...children: Child[]) => HTMLFormElement} */
export function form(action, ...children) {
  /** @param {Event} event */
  const onsubmit = (event) => (event.preventDefault(), unlessBusy(element, action));
  /** @type {HTMLFormElement} */
  const element = h("form", { class: "row", onsubmit }, ...children);
  return element;
}

/** @type {(label: string, action: () => unknown, attributes?: Record<string, string>) => HTMLButtonElement} */
export function button(label, action, attributes = {}) {
  /** @type {HTMLButtonElement} */
  const element = h(
    "button",
    { type: "button", onclick: () => unlessBusy(element, action), ...attributes },
    label,
  );
  return element;
}

/** @type {(name: string, parts: string[]) => void} */
export function download(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {[string, Child][]} pairs Those with no value are left out. */
export function facts(pairs) {
  const items = pairs.flatMap(([name, value]) =>
    value ? [h("dt", {}, name), h("dd", {}, value)] : [],
  );
  return h("dl", {}, ...items);
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[title: string, cell: (row: Row) => Child | Child[], kind?: "number" | "wide" | "prose"][]} columns
 * @param {string} whenEmpty
 */
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return h("p", { class: "empty" }, whenEmpty);
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const lines = rows.map((it) =>
    h("tr", {}, ...columns.map(([, cell, kind]) => h("td", { class: kind }, ...[cell(it)].flat()))),
  );
  const whole = h("table", {}, h("thead", {}, h("tr", {}, ...titles)), h("tbody", {}, ...lines));
  return h("div", { class: rows.length > 25 ? "scroll tall" : "scroll" }, whole);
}

/**
 * Fills a place with what some work gives, or with why it has failed.
 * @param {HTMLElement} place
 * @param {() => Promise<Child[]>} work
 */
export async function load(place, work) {
  const turn = (place.dataset.turn = String(Number(place.dataset.turn ?? 0) + 1));
  if (!place.hasChildNodes()) fill(place, h("p", { class: "empty" }, "Loading…"));
  const children = await work().catch((error) =>
    error.name === "AbortError" ? [] : [notice(error.message, "bad")],
  );
  if (place.dataset.turn !== turn) return;
  const hadFocus = place.contains(document.activeElement);
  fill(place, ...children);
  // Restore focus, or keyboard navigation would restart at the top of the page.
  if (hadFocus) Object.assign(place, { tabIndex: -1 }).focus({ preventScroll: true });
}

/** @type {(work: () => Promise<Child[]>) => HTMLElement} */
export function loaded(work) {
  const place = stack();
  load(place, work);
  return place;
}

/**
 * @param {string} title
 * @param {(closed: AbortSignal, close: () => void) => Child[]} content
 */
export function openDialog(title, content) {
  const closing = new AbortController();
  const onclose = () => (closing.abort(), dialog.remove());
  const header = h(
    "header",
    { class: "row" },
    h("h2", {}, title),
    button("Close", () => dialog.close()),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { onclose, "aria-label": title },
    stack(header, ...content(closing.signal, () => dialog.close())),
  );
  document.body.append(dialog);
  dialog.showModal();
}
