// Sends messages through a queue with rhea, asks itself a question through a dynamic queue, and
// has the management node describe that queue. Prints what it saw, as JSON.

const rhea = require("rhea");

const [port, vhost, address] = process.argv.slice(2);
const COUNT = 500;
const seen = { accepted: 0, bodies: [] };
const connection = rhea.connect({
  host: "127.0.0.1",
  port: Number(port),
  hostname: `vhost:${vhost}`,
  username: "guest",
  password: "guest",
  max_frame_size: 4096,
  reconnect: false,
});

let sent = 0;
const sender = connection.open_sender(address);
sender.on("sendable", () => {
  for (; sent < COUNT && sender.sendable(); sent++) {
    const padding = sent % 100 === 0 ? "x".repeat(200_000) : "";
    sender.send({ durable: true, application_properties: { n: sent }, body: { sent, padding } });
  }
});
sender.on("accepted", () => {
  if (++seen.accepted === COUNT) receive();
});

function receive() {
  connection.open_receiver({ source: address, credit_window: 50 }).on("message", ({ message }) => {
    if (seen.bodies.push(message.body.sent) === COUNT) ask();
  });
}

function ask() {
  const source = { dynamic: true, capabilities: ["temporary-queue"] };
  const replies = connection.open_receiver({ source });
  replies.on("receiver_open", () => {
    const anonymous = connection.open_sender({ target: {} });
    anonymous.once("sendable", () => anonymous.send({ to: replies.source.address, body: "pong" }));
  });
  replies.on("message", ({ message }) => {
    seen.reply = message.body;
    describe(replies.source.address);
  });
}

function describe(queue) {
  const node = { address: "/management" };
  const pair = { name: "m", source: node, target: node, snd_settle_mode: 1 };
  pair.properties = { paired: true };
  const requests = connection.open_sender(pair);
  const request = { message_id: "1", subject: "GET", to: queue, reply_to: "$me", body: null };
  // rhea knows a link by its name alone, so the second of a pair must wait for the first.
  requests.once("sendable", () => {
    const responses = connection.open_receiver(pair);
    // A turn later, rhea has sent the credit for the response.
    responses.once("receiver_open", () => setImmediate(() => requests.send(request)));
    responses.on("message", ({ message: { body } }) => {
      seen.flags = [body.auto_delete, body.exclusive];
      connection.close();
    });
  });
}

connection.on("connection_close", () => console.log(JSON.stringify(seen)));
