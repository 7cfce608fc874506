// Prints what posthog-js makes of each user agent on standard input.
const { detectBrowser, detectDeviceType, detectOS } = require("@posthog/core");

const all = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
const names = all.map((it) => [detectBrowser(it, ""), detectOS(it)[0], detectDeviceType(it)]);
console.log(JSON.stringify(names));
