// `tests/sdk/lint` puts the API's types, from docs/openapi.json, and uPlot's into `generated`.
import type { components } from "./generated/api";

declare global {
  type Api = components["schemas"];
  type Child = Node | string | null | undefined | false;
  type Tone = "good" | "warn" | "bad" | "plain";
  /** `signal` ends with the visit, and `parameters` are those of the address. */
  type Page = (signal: AbortSignal, parameters: URLSearchParams) => Child[];

  interface JSON {
    isRawJSON?(value: unknown): boolean;
    rawJSON?(text: string): unknown;
  }
}
