"""The real command in a process of its own, and a plain client for it."""

import json
import subprocess
import sys
import time
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener


class App:
    def __init__(self, folder, *flags):
        command = [sys.executable, "-m", "earwitness", "app", str(folder), "--no-browser", *map(str, flags)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()

    def send(self, address, body=None, method=None, headers=()):
        """The status and the body."""
        try:
            with build_opener(ProxyHandler({})).open(
                Request(address, body, dict(headers), method=method)
            ) as reply:
                return reply.status, reply.read()
        except HTTPError as error:
            return error.code, error.read()

    def ask(self, path, body=None, method=None, status=200, **fields):
        given, content = self.send(f"{self.address}{path}?{urlencode(fields)}", body, method)
        assert given == status, content
        return content

    def wait(self):
        """Until the background has nothing more to do."""
        for _ in range(1200):
            if json.loads(self.ask("status"))["is_idle"]:
                return
            time.sleep(0.1)
        raise TimeoutError
