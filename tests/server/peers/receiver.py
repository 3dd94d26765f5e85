"""A receiver on Python's own server, which speaks HTTP/1.0 and sends no length.

It prints its port, and answers 200 to a request that SECRET has signed in the
standard format, and 401 to any other.
"""

import base64
import hmac
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = base64.b64decode(os.environ["SECRET"].removeprefix("whsec_"))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        prefix = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}."
        digest = hmac.digest(KEY, prefix.encode() + body, "sha256")
        expected = "v1," + base64.b64encode(digest).decode()
        is_signed = hmac.compare_digest(self.headers["webhook-signature"], expected)
        self.send_response_only(200 if is_signed else 401)
        self.end_headers()
        self.wfile.write(b"ends when the connection does")


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
