// The SQL editor, which is CodeMirror.
import { h } from "./dom.js";
import * as cm from "./vendor/codemirror.js";

/** @typedef {{tables: Record<string, string[]>, events: string[], properties: string[]}} Names */

const LOOK = {
  "&": {
    border: "1px solid var(--line)",
    borderRadius: "6px",
    background: "var(--card)",
    maxHeight: "60vh",
  },
  "&.cm-focused": { outline: "2px solid var(--accent)" },
  ".cm-scroller": { font: "var(--editor-size, 0.88rem)/1.5 var(--mono)" },
  ".cm-content": { minHeight: "10rem", padding: "0.35rem 0.3rem", caretColor: "var(--text)" },
  ".cm-tooltip": { background: "var(--card)", border: "1px solid var(--line)" },
  ".cm-tooltip-autocomplete ul li[aria-selected]": {
    background: "var(--accent)",
    color: "var(--card)",
  },
};
const COLOURS = cm.HighlightStyle.define([
  { tag: cm.tags.keyword, color: "var(--accent)" },
  { tag: [cm.tags.string, cm.tags.number], color: "var(--warn)" },
  { tag: cm.tags.comment, color: "var(--quiet)" },
]);

/**
 * Completes an event's name behind `event = '`, and a property's behind `->>'`.
 * @type {(context: cm.CompletionContext, names: Names) => {from: number, options: {label: string, apply: string}[]} | null}
 */
function inString(context, { events, properties }) {
  const before = context.state.sliceDoc(Math.max(0, context.pos - 2_000), context.pos);
  const property = /(?:->>?|\?)\s*'([^'\n]*)$/.exec(before);
  const event = /\bevent\s*(?:=|<>|!=|(?:not\s+)?in\s*\((?:\s*'[^']*'\s*,)*)\s*'([^'\n]*)$/i;
  const typed = (property ?? event.exec(before))?.[1];
  if (typed === undefined) return null;
  const end = context.state.sliceDoc(context.pos, context.pos + 1) === "'" ? "" : "'";
  const options = (property ? properties : events).map((label) => ({
    label,
    apply: label.replaceAll("'", "''") + end,
  }));
  return { from: context.pos - typed.length, options };
}

/**
 * Left to the browser, typing over a selection adds inline styles, which the content security policy forbids.
 * @type {(event: InputEvent, view: cm.EditorView) => boolean}
 */
function typeOver({ inputType, data }, view) {
  if (inputType !== "insertText" || data === null) return false;
  // The browser would tell the editor of a new selection only a moment later.
  document.dispatchEvent(new Event("selectionchange"));
  if (view.state.selection.main.empty) return false;
  view.dispatch(view.state.replaceSelection(data), {
    userEvent: "input.type",
    scrollIntoView: true,
  });
  return true;
}

/**
 * @param {{text: string, names: Promise<Names>, onChange: (text: string) => unknown, onRun: () => unknown}} settings
 * @param {AbortSignal} signal
 */
export function sqlEditor({ text, names, onChange, onRun }, signal) {
  // In a shadow root its styles need no <style>, which the content security policy forbids.
  const element = h("div", { class: "editor" });
  const root = element.attachShadow({ mode: "open" });
  const keywords = cm.keywordCompletionSource(cm.PostgreSQL, true);
  const sources = names.then((all) => ({
    all,
    schema: cm.schemaCompletionSource({ schema: all.tables, defaultTable: "events" }),
  }));
  /** @param {cm.CompletionContext} context */
  const ofSchema = async (context) => {
    const { all, schema } = await sources;
    return inString(context, all) ?? schema(context);
  };
  const view = new cm.EditorView({
    doc: text,
    parent: root,
    root,
    extensions: [
      cm.keymap.of([
        { key: "Mod-Enter", run: () => (onRun(), true) },
        { key: "Ctrl-Enter", run: () => (onRun(), true) },
        ...cm.defaultKeymap,
        ...cm.historyKeymap,
      ]),
      cm.EditorView.domEventHandlers({ beforeinput: typeOver }),
      cm.history(),
      cm.PostgreSQL,
      cm.bracketMatching(),
      cm.syntaxHighlighting(COLOURS),
      cm.autocompletion({ override: [ofSchema, keywords], icons: false }),
      cm.EditorView.lineWrapping,
      cm.EditorView.theme(LOOK),
      cm.EditorView.contentAttributes.of({ "aria-label": "Query" }),
      cm.EditorView.updateListener.of((it) => it.docChanged && onChange(it.state.doc.toString())),
    ],
  });
  signal.addEventListener("abort", () => view.destroy());
  return {
    element,
    text: () => view.state.doc.toString(),
    /** @param {string} insert */
    set: (insert) =>
      view.dispatch({
        changes: { from: 0, to: view.state.doc.length, insert },
        annotations: cm.isolateHistory.of("full"),
      }),
  };
}
