// Usage: node --experimental-eventsource event_source.mjs SUBSCRIPTION_URL COUNT
// Prints the data of COUNT events from the stream, one a line, and acknowledges each.

import { createServer, get } from "node:http";

const [subscription, count] = process.argv.slice(2);
const headers = { authorization: `Bearer ${process.env.API_KEY}` };

// An EventSource sends no header of its caller's, so a relay adds the key, as a web app's would.
const relay = createServer((_request, response) => {
  get(`${subscription}/stream`, { headers }, (stream) => {
    response.writeHead(stream.statusCode ?? 502, stream.headers);
    stream.pipe(response);
  });
});

let acknowledged = 0;

/** @param {MessageEvent<string>} message */
async function consume(message) {
  /** @type {{ receipt: string, event: { data: unknown } }} */
  const item = JSON.parse(message.data);
  console.log(JSON.stringify(item.event.data));
  const body = JSON.stringify({ receipts: [item.receipt] });
  await fetch(`${subscription}/ack`, { method: "POST", headers, body });
  acknowledged += 1;
  if (acknowledged === Number(count)) process.exit(0);
}

relay.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (relay.address());
  const source = new EventSource(`http://127.0.0.1:${port}/`);
  source.onmessage = consume;
  source.onerror = () => process.exit(1);
});
