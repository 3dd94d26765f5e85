import { createHmac, timingSafeEqual } from "node:crypto";

/** @type {(key: string, headers: Record<string, string>, body: Buffer) => boolean} */
export function isGenuine(key, headers, body) {
  const timestamp = headers["x-event-timestamp"];
  if (!(Math.abs(Date.now() / 1000 - Number(timestamp)) <= 300)) return false;
  const mac = createHmac("sha256", key).update(`${timestamp}.`).update(body);
  const expected = Buffer.from(`v1=${mac.digest("hex")}`);
  return (headers["x-event-signature"] ?? "")
    .split(",")
    .map((text) => Buffer.from(text))
    .some((given) => given.length === expected.length && timingSafeEqual(given, expected));
}
