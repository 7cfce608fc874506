const { Analytics } = require("@segment/analytics-node");
const order = require("./order.json");

const [scenario, writeKey, host, options] = process.argv.slice(2);
const client = new Analytics({ writeKey, host, ...JSON.parse(options) });
client.on("error", console.error);

const userId = "user-1";
const anonymousId = "anonymous-1";
const scenarios = {
  six_calls() {
    const url = "https://example.com/pricing";
    client.identify({ userId, anonymousId, traits: { plan: "pro" } });
    client.track({ userId, event: "order placed", properties: order });
    client.page({ userId, category: "Docs", name: "Pricing", properties: { url } });
    client.screen({ userId, name: "Home" });
    client.group({ userId, groupId: "company-1", traits: { seats: 5 } });
    client.alias({ userId, previousId: "alias-1" });
  },
  anonymous() {
    const context = { ip: "192.0.2.1", campaign: { name: "spring" }, groupId: "company-1" };
    client.track({ anonymousId, event: "ad clicked", context });
  },
};

scenarios[scenario]();
client.closeAndFlush();
