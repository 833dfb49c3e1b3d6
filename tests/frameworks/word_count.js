// Counts words through a work queue with amqplib, and prints the outcome as JSON.
// Usage: node word_count.js URL QUEUE, with one job on each line of standard input.
const fs = require("node:fs");
const amqp = require("amqplib");

const [url, jobs] = process.argv.slice(2);
const REPLY_TO = "amq.rabbitmq.reply-to";

async function serve(connection) {
  const channel = await connection.createChannel();
  await channel.prefetch(5);
  await channel.consume(jobs, (job) => {
    const words = job.content.toString().split(/\s+/).filter(Boolean);
    if (words.length === 0) return channel.nack(job, false, false);
    const { replyTo, correlationId } = job.properties;
    channel.sendToQueue(replyTo, Buffer.from(String(words.length)), { correlationId });
    channel.ack(job);
  });
}

async function main() {
  const lines = fs.readFileSync(0, "utf8").split("\n");
  const [client, worker] = await Promise.all([amqp.connect(url), amqp.connect(url)]);
  const channel = await client.createConfirmChannel();
  const { queue: rejects } = await channel.assertQueue("", { exclusive: true });
  await channel.assertQueue(jobs, { deadLetterExchange: "", deadLetterRoutingKey: rejects });
  await serve(worker);

  const pending = new Map();
  const settleWith = (read) => (message) =>
    pending.get(message.properties.correlationId)(read(message));
  const count = (reply) => Number(reply.content);
  const reason = (dead) => dead.properties.headers["x-death"][0].reason;
  await channel.consume(REPLY_TO, settleWith(count), { noAck: true });
  await channel.consume(rejects, settleWith(reason), { noAck: true });

  const outcomes = lines.map(
    (line, index) =>
      new Promise((resolve) => {
        const correlationId = String(index);
        pending.set(correlationId, resolve);
        const options = { correlationId, replyTo: REPLY_TO, persistent: true };
        channel.sendToQueue(jobs, Buffer.from(line), options);
      }),
  );
  await channel.waitForConfirms();
  console.log(JSON.stringify(await Promise.all(outcomes)));
  await Promise.all([client.close(), worker.close()]);
}

main();
