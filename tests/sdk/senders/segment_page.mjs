import { AnalyticsBrowser } from "@segment/analytics-next";
import order from "./order.json";

let analytics;

window.app = {
  async start({ key, host, options }) {
    [analytics] = await AnalyticsBrowser.load({ writeKey: key, cdnURL: host }, options);
    analytics.on("error", console.error);
    analytics.setAnonymousId("anonymous-1");
  },
  async six_calls() {
    await analytics.identify("user-1", { plan: "pro" });
    await analytics.track("order placed", order);
    await analytics.page("Docs", "Pricing", { url: "https://example.com/pricing" });
    await analytics.screen("Home");
    await analytics.group("company-1", { seats: 5 });
    await analytics.alias("user-1", "alias-1");
  },
};
