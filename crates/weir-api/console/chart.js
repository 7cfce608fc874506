// Lines, drawn by uPlot.
import { h } from "./dom.js";
import { compact } from "./format.js";

/** Each colour is readable on both backgrounds, and none is the green that means healthy. */
const COLOURS = [
  "#3b8ed8",
  "#9a6fdc",
  "#d9822b",
  "#d65c8d",
  "#7d8896",
  "#2aa5b8",
  "#b39b00",
  "#a0694b",
  "#5f66e0",
  "#c04fc9",
];
const [AXIS, GRID] = ["#7d8896", "#7d889626"];
/** The distances that the ticks of an axis of dates may have. */
const DAYS = [1, 2, 7, 14, 30, 90, 180, 365, 3_650].map((it) => it * 86_400);
/** With more points than these, dots would hide the line. */
const MAX_DOTS = 400;
export const MAX_SERIES = COLOURS.length;

/** @typedef {[number[], ...(number | null)[][]]} Points */

/**
 * @param {{labels: string[], isTime: boolean, isDaily?: boolean, zone?: string, height: number}} form The first label is of x, which is in seconds if it is a time.
 * @param {AbortSignal} signal
 * @returns {[HTMLElement, (points: Points) => void]} With the way to set its points.
 */
export function chart(
  { labels: [across, ...labels], isTime, isDaily, zone = "UTC", height },
  signal,
) {
  const place = h("div", {
    class: "chart",
    role: "img",
    "aria-label": `Chart of ${labels.join(", ")}`,
  });
  const axis = {
    stroke: AXIS,
    grid: { stroke: GRID, width: 1 },
    ticks: { show: false },
    font: "11px system-ui",
  };
  /** @type {(plot: unknown, x: number | null) => string} */
  const showX = (_, x) =>
    x === null
      ? ""
      : isTime
        ? new Date(x * 1_000)
            .toLocaleString("sv-SE", { timeZone: zone })
            .slice(0, isDaily ? 10 : 19)
        : String(x);
  /** @type {(plot: unknown, y: number | null) => string} */
  const showY = (_, y) => y?.toLocaleString("en-US") ?? "";
  const day = "{MM}-{DD}";
  const times = [
    [86_400 * 28, "{YYYY}-{MM}"],
    [86_400, day],
    [3_600, `${day} {HH}h`],
    [60, "{HH}:{mm}"],
    [0.001, "{HH}:{mm}:{ss}"],
  ];
  const plot = new uPlot(
    {
      width: 300,
      height,
      tzDate: (seconds) =>
        uPlot.tzDate(new Date(seconds * 1_000), zone === "UTC" ? "Etc/UTC" : zone),
      scales: {
        x: { time: isTime },
        y: { range: (_, least, most) => [Math.min(0, least), most > 0 ? most * 1.1 : 1] },
      },
      axes: [
        {
          ...axis,
          size: 28,
          space: 80,
          ...(isTime && { values: times }),
          ...(isDaily && { incrs: DAYS }),
        },
        { ...axis, size: 46, values: (_, ticks) => ticks.map(compact) },
      ],
      series: [
        { label: across, value: showX },
        ...labels.map((label, at) => ({
          label,
          stroke: COLOURS[at],
          fill: labels.length === 1 ? `${COLOURS[at]}1c` : undefined,
          width: 1.5,
          // A value between two gaps has no line, so it needs its dot.
          points: {
            size: 5,
            fill: COLOURS[at],
            show: (/** @type {uPlot} */ it) => it.data[0].length <= MAX_DOTS,
          },
          value: showY,
        })),
      ],
      cursor: { drag: { x: false }, y: false },
    },
    [[], ...labels.map(() => [])],
    place,
  );
  const resizing = new ResizeObserver(
    () => place.clientWidth && plot.setSize({ width: place.clientWidth, height }),
  );
  resizing.observe(place);
  signal.addEventListener("abort", () => (resizing.disconnect(), plot.destroy()));
  return [place, (points) => plot.setData(points)];
}
