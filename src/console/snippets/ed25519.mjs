import { createPublicKey, verify } from "node:crypto";

/** @type {(key: string, headers: Record<string, string>, body: Buffer) => boolean} */
export function isGenuine(key, headers, body) {
  const timestamp = headers["webhook-timestamp"];
  if (!(Math.abs(Date.now() / 1000 - Number(timestamp)) <= 300)) return false;
  const x = Buffer.from(key.replace("whpk_", ""), "base64").toString("base64url");
  const publicKey = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
  const signed = Buffer.concat([Buffer.from(`${headers["webhook-id"]}.${timestamp}.`), body]);
  return (headers["webhook-signature"] ?? "")
    .split(" ")
    .filter((text) => text.startsWith("v1a,"))
    .some((text) => verify(null, signed, publicKey, Buffer.from(text.slice(4), "base64")));
}
