"""A webhook or SMTP server process that saves the notifications it receives to a file."""

import asyncio
import email
import email.policy
import json
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.support.data import ROOT
from tests.support.server import Program, find_free_port, wait_until

SECRET = "s3cr3t-Kq7"


class Inbox(Program):
    def __init__(self, kind, directory):
        self._kind, self.port = kind, find_free_port()
        self._file = Path(directory, f"{kind}-{self.port}.jsonl")
        self._file.touch()

    @property
    def url(self):
        if self._kind == "webhook":
            return f"json://127.0.0.1:{self.port}/{SECRET}"
        return f"mailto://127.0.0.1:{self.port}?from=tapcast@plant.test&to={SECRET}@plant.test"

    @property
    def notifications(self):
        """The notifications received so far, each with a `title` and a `message`."""
        return [json.loads(line) for line in self._file.read_text().split("\n")[:-1]]

    def wait_for(self, count):
        wait_until(lambda: len(self.notifications) >= count, f"{count} notices by {self._kind}")
        return self.notifications

    def start(self):
        command = [sys.executable, "-m", __name__, self._kind, str(self.port), self._file]
        self.process = subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL)
        wait_until(self._is_listening, f"the {self._kind} to start")

    def _is_listening(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def _save_notification(notification):
    with Path(sys.argv[3]).open("a") as file:
        file.write(json.dumps(notification) + "\n")


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        notification = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_rejected = "refused" in notification.get("title", "")
        if not is_rejected:
            _save_notification(notification)
        self.send_response(400 if is_rejected else 200)
        self.end_headers()


class _Mailbox:
    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        body = mail.get_body()
        fields = {
            "form": body.get_content_subtype(),
            "headers": mail.keys(),
            "to": envelope.rcpt_tos,
        }
        _save_notification({"title": mail["Subject"], "message": body.get_content(), **fields})
        return "250 OK"


async def _serve_mail(port):
    from aiosmtpd.smtp import SMTP

    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: SMTP(_Mailbox(), hostname="test"), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1] == "webhook":
        HTTPServer(("127.0.0.1", int(sys.argv[2])), _Webhook).serve_forever()
    else:
        asyncio.run(_serve_mail(int(sys.argv[2])))
