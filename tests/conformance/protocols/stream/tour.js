// Uses each feature of RabbitMQ's JavaScript stream client, and prints what it saw as JSON.
const { connect, Offset } = require("rabbitmq-stream-js-client");

const [port, vhost, name] = process.argv.slice(2);
const login = { hostname: "localhost", port: Number(port), vhost, username: "guest", password: "guest" };
const GZIP = 1;

// A handler of messages, with a promise of the first `count` of them.
function collector(count) {
  const seen = [];
  let finish;
  const take = (message) => {
    if (seen.push(message) === count) finish(seen);
  };
  return Object.assign(take, { all: new Promise((resolve) => (finish = resolve)) });
}

const texts = (messages) => messages.map((message) => message.content.toString());

function confirmation(publisher) {
  return new Promise((resolve, reject) =>
    publisher.on("publish_confirm", (error) => (error ? reject(new Error(error)) : resolve())),
  );
}

async function send(publisher, text, options) {
  const confirmed = confirmation(publisher);
  await publisher.send(Buffer.from(text), options);
  await confirmed;
}

async function plainStream(client, stream) {
  await client.createStream({ stream, arguments: { "max-age": "1h" } });
  const publisher = await client.declarePublisher({ stream, publisherRef: "writer" });
  const properties = { messageProperties: { messageId: "first" }, applicationProperties: { n: 1 } };
  await send(publisher, "a", { ...properties, publishingId: 10n });
  await send(publisher, "repeated", { publishingId: 10n });
  const batcher = await client.declarePublisher({ stream });
  await batcher.sendSubEntries([{ content: Buffer.from("b") }, { content: Buffer.from("c") }], GZIP);

  const take = collector(3);
  await client.declareConsumer({ stream, offset: Offset.first() }, take);
  const messages = await take.all;
  return {
    bodies: texts(messages),
    id: messages[0].messageProperties.messageId,
    headers: messages[0].applicationProperties,
    sequence: Number(await publisher.getLastPublishingId()),
    firstChunk: Number((await client.streamStatsRequest(stream)).firstChunkId),
  };
}

async function filtered(client, stream) {
  await client.createStream({ stream });
  const publisher = await client.declarePublisher({ stream }, (message) => message.content.toString());
  for (const text of ["apple", "pear", "apple"]) await send(publisher, text);
  const take = collector(2);
  const filter = { values: ["apple"], matchUnfiltered: false, postFilterFunc: () => true };
  await client.declareConsumer({ stream, offset: Offset.first(), filter }, take);
  return (await take.all).map((message) => Number(message.offset));
}

async function takeOver(client, stream) {
  const options = { stream, offset: Offset.first(), singleActive: true, consumerRef: "group" };
  const [first, second] = [collector(3), collector(2)];
  const active = await client.declareConsumer(options, first);
  await first.all;
  const other = await connect(login);
  await other.declareConsumer({ ...options, consumerUpdateListener: async () => Offset.offset(1n) }, second);
  await client.closeConsumer(active.extendedId);
  return texts(await second.all);
}

async function superStream(client, superStream) {
  await client.createSuperStream({ streamName: superStream }, ["east", "west"]);
  const publisher = await client.declareSuperStreamPublisher({ superStream, routingStrategy: "key" }, (text) => text);
  for (const text of ["east", "west"]) await publisher.send(Buffer.from(text), {});
  const take = collector(2);
  await client.declareSuperStreamConsumer({ superStream }, take);
  return texts(await take.all).sort();
}

async function main() {
  const client = await connect(login);
  const seen = {
    plain: await plainStream(client, `${name}-plain`),
    filtered: await filtered(client, `${name}-fruit`),
    takenOver: await takeOver(client, `${name}-fruit`),
    superStream: await superStream(client, `${name}-super`),
  };
  process.stdout.write(JSON.stringify(seen), () => process.exit(0));
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
