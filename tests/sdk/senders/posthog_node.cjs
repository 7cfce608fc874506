const { once } = require("node:events");

const [sdk, scenario, key, host, json] = process.argv.slice(2);
const { PostHog } = require(sdk);
const order = require("./order.json");

// Version 5 takes its protocol from the environment only.
const { captureMode, ...options } = JSON.parse(json);
if (captureMode) process.env.POSTHOG_CAPTURE_MODE = captureMode;

const client = new PostHog(key, { host, ...options });
client.on("error", console.error);

const distinctId = "user-1";
const scenarios = {
  order() {
    client.capture({ distinctId, event: "order placed", properties: order });
  },
  person() {
    client.identify({ distinctId, properties: { plan: "pro" } });
    client.setPersonProperties({ distinctId: "user-2", propertiesOnce: { source: "ad" } });
    client.alias({ distinctId, alias: "alias-1" });
  },
  group() {
    const [groupType, groupKey] = ["company", "company-1"];
    client.groupIdentify({ distinctId, groupType, groupKey, properties: { seats: 5 } });
    client.capture({ distinctId, event: "report shared", groups: { [groupType]: groupKey } });
  },
  async flag() {
    const flags = await client.evaluateFlags(distinctId);
    console.log(JSON.stringify(flags.isEnabled("new-checkout")));
  },
  past() {
    const timestamp = new Date("2021-03-04T05:06:07Z");
    client.capture({ distinctId, event: "order placed", timestamp });
  },
  // Until standard input ends.
  async steady() {
    let number = 0;
    const timer = setInterval(() => {
      for (let left = 10; left > 0; left--) {
        client.capture({ distinctId: `user-${number++ % 50}`, event: "counted" });
      }
    }, 20);
    await once(process.stdin.resume(), "end");
    clearInterval(timer);
    console.log(number);
  },
  many() {
    for (let number = 0; number < 250; number++) {
      client.capture({ distinctId, event: "counted", properties: { number } });
    }
  },
};

Promise.resolve(scenarios[scenario]()).then(() => client.shutdown());
