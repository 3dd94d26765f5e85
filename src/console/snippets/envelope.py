import hmac
import time
from collections.abc import Mapping


def is_genuine(key: str, headers: Mapping[str, str], body: bytes) -> bool:
    timestamp = headers.get("x-event-timestamp", "")
    if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > 300:
        return False
    mac = hmac.digest(key.encode(), f"{timestamp}.".encode() + body, "sha256")
    expected = f"v1={mac.hex()}".encode()
    given = headers.get("x-event-signature", "").encode().split(b",")
    return any(hmac.compare_digest(signature, expected) for signature in given)
