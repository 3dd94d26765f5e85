import base64
import time
from collections.abc import Mapping
from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def is_genuine(key: str, headers: Mapping[str, str], body: bytes) -> bool:
    timestamp = headers.get("webhook-timestamp", "")
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > 300:
        return False
    message_id = headers.get("webhook-id", "")
    signed = f"{message_id}.{timestamp}.".encode() + body
    key_bytes = base64.b64decode(key.removeprefix("whpk_"))
    public_key = Ed25519PublicKey.from_public_bytes(key_bytes)
    for signature in headers.get("webhook-signature", "").split():
        with suppress(InvalidSignature, ValueError):
            public_key.verify(base64.b64decode(signature.removeprefix("v1a,")), signed)
            return True
    return False
