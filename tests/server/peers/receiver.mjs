// A receiver on Node's own server. It prints its port, and answers 204 to a request that SECRET
// has signed in the standard format, and 401 to any other.

import { createHmac } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";

const key = Buffer.from((process.env.SECRET ?? "").replace("whsec_", ""), "base64");

const server = createServer(async (request, response) => {
  const { headers } = request;
  const expected = createHmac("sha256", key)
    .update(`${headers["webhook-id"]}.${headers["webhook-timestamp"]}.`)
    .update(await buffer(request))
    .digest("base64");
  response.writeEarlyHints({ link: "</style.css>; rel=preload" });
  response.statusCode = headers["webhook-signature"] === `v1,${expected}` ? 204 : 401;
  response.end();
});

server.maxRequestsPerSocket = 5;
server.listen(0, "127.0.0.1", () => {
  console.log(/** @type {import("node:net").AddressInfo} */ (server.address()).port.toString());
});
