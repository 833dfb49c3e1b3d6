// What a web page does with StompJS. It runs in the browser, and gives what it received.
async ({ url, vhost, topic, queue }) => {
  const client = new StompJs.Client({
    brokerURL: url,
    connectHeaders: { login: "guest", passcode: "guest", host: vhost },
    reconnectDelay: 0,
  });
  const failure = new Promise((_, reject) => {
    client.onStompError = (frame) => reject(new Error(`${frame.headers.message}: ${frame.body}`));
    client.onWebSocketError = () => reject(new Error("the WebSocket failed"));
  });
  const until = (start) => Promise.race([new Promise(start), failure]);
  const receipt = (id, act) =>
    until((resolve) => {
      client.watchForReceipt(id, resolve);
      act({ receipt: id });
    });

  await until((resolve) => {
    client.onConnect = resolve;
    client.activate();
  });
  const seen = { version: client.connectedVersion, subprotocol: client.webSocket.protocol };

  const waiting = await until((resolve) => client.subscribe(queue, resolve, { ack: "client" }));
  seen.waiting = [waiting.body, waiting.headers["correlation-id"]];
  await receipt("acknowledged", (headers) => waiting.ack(headers));

  const texts = ["grüß 🐇", ...Array.from({ length: 200 }, (_, n) => `${n}`), "é".repeat(200_000)];
  const heard = [];
  await until((resolve) => {
    client.subscribe(topic, (message) => heard.push(message.body) === texts.length && resolve());
    const transaction = client.begin();
    for (const body of texts) {
      client.publish({ destination: topic, body, headers: { transaction: transaction.id } });
    }
    transaction.commit();
  });
  seen.heard = heard.filter((text, n) => text === texts[n]).length;

  const binaryBody = new Uint8Array([0, 255, 10, 0]);
  await receipt("answered", (headers) =>
    client.publish({ destination: waiting.headers["reply-to"], binaryBody, headers }),
  );
  await client.deactivate();
  return seen;
};
