import { createHmac, timingSafeEqual } from "node:crypto";

/** @type {(key: string, headers: Record<string, string>, body: Buffer) => boolean} */
export function isGenuine(key, headers, body) {
  const timestamp = headers["webhook-timestamp"];
  if (!(Math.abs(Date.now() / 1000 - Number(timestamp)) <= 300)) return false;
  const mac = createHmac("sha256", Buffer.from(key.replace("whsec_", ""), "base64"));
  mac.update(`${headers["webhook-id"]}.${timestamp}.`).update(body);
  const expected = Buffer.from(`v1,${mac.digest("base64")}`);
  return (headers["webhook-signature"] ?? "")
    .split(" ")
    .map((text) => Buffer.from(text))
    .some((given) => given.length === expected.length && timingSafeEqual(given, expected));
}
