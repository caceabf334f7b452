"""head.py HOST:PORT DIRECTORY answers each GET with the name of another file, and in the end with nothing."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

host, port = sys.argv[1].rsplit(":", 1)
directory = Path(sys.argv[2])
names = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(bytes(next(names, b"")))


HTTPServer((host, int(port)), Handler).serve_forever()
