"""An HTTP server on 127.0.0.1 that serves one file with range requests and logs every request.

Usage: python loopback_server.py FILE LOG. It prints its port. It is a process because GDAL can hold the GIL.
"""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class RangeHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        served_path, log_path = map(Path, sys.argv[1:])
        with log_path.open("a") as log:
            print(self.command, self.path, file=log)
        if not self.path.endswith(served_path.name):
            self.send_error(404)
            return
        content = served_path.read_bytes()
        start, _, end = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        body = content[int(start) : int(end or len(content)) + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Range", f"bytes {start}-{int(start) + len(body) - 1}/{len(content)}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler)
    print(server.server_port, flush=True)
    server.serve_forever()
