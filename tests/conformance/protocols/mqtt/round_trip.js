// Subscribes, publishes one message at each QoS, and prints what comes back.
const mqtt = require("mqtt");

async function main([url, version, topic, ...levels]) {
  const options = { protocolVersion: Number(version), reconnectPeriod: 0 };
  const client = await mqtt.connectAsync(url, options);
  await client.subscribeAsync(topic, { qos: Number(levels.at(-1)) });
  for (const qos of levels.map(Number)) {
    const arrival = new Promise((resolve) => client.once("message", (...all) => resolve(all)));
    await client.publishAsync(topic, `at ${qos}`, { qos });
    const [, payload, packet] = await arrival;
    console.log(`${payload}: ${packet.qos}`);
  }
  await client.endAsync();
}

main(process.argv.slice(2));
