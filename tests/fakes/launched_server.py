"""A stand-in for an engine's server: it has a worker that ignores SIGTERM, and dies on request."""

import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

WORKER = ["/bin/sh", "-c", "trap '' TERM; while :; do sleep 1; done"]
if sys.platform == "win32":
    WORKER = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/die":
            print("the last words, with the key", os.environ["KEY"], flush=True)
            os._exit(3)
        if os.environ.get("HEALTH") == "never":
            return self.send_error(503)  # which it logs, each time
        if self.path == "/hang" or os.environ.get("HEALTH") == "silent":
            time.sleep(600)
        known = self.headers["Authorization"] == f"Bearer {os.environ['KEY']}"
        self.send_response(200 if known and self.path != "/wrong" else 400)
        self.end_headers()
        self.wfile.write(json.dumps({"worker": worker.pid, "server": os.getpid()}).encode())


if __name__ == "__main__":
    for stage in os.environ.get("STAGES", ""):
        print("\nloading part", stage, flush=True)
        time.sleep(0.1)
    worker = subprocess.Popen(WORKER)
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
