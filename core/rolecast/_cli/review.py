"""`rolecast review`: serves the page on which a person compares pairs of outputs."""

from __future__ import annotations

import secrets
import sys
import threading
import webbrowser
from argparse import Namespace
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from rolecast._analysis.reviewing import Sitting
from rolecast._api.result import Result, Store, analysis_of
from rolecast._cli.output import Exit, Output
from rolecast._cli.store import find_store, summarise
from rolecast._report import review_page
from rolecast._util.errors import RolecastError, UsageError

_LONGEST_FORM = 1000  # Bytes.
_SIDES = {"left": 1, "right": 2, "same": 0}


class _Server(ThreadingHTTPServer):
    """Listens on loopback, and answers only at a secret path, as other users and web pages can reach that too."""

    def __init__(self, sitting: Sitting, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.sitting, self.lock = sitting, threading.Lock()
        self.path = f"/{secrets.token_urlsafe(24)}"
        self.error: RolecastError | None = None

    def take(self, form: dict[str, str]) -> None:
        """A form from a page that is out of date, as after a double key press, is about a pair that nobody saw."""
        if form.get("shown") != review_page.identity(self.sitting):
            return
        if form.get("action") == "undo":
            self.sitting.undo()
        elif self.sitting.question and form.get("action") in _SIDES:
            self.sitting.answer(_SIDES[form["action"]])


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        if self._is_allowed():
            with self.server.lock:
                self._reply(HTTPStatus.OK, review_page.render(self.server.sitting))

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._is_allowed():
            return
        if not length.isdecimal() or int(length) > _LONGEST_FORM:
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        form = dict(parse_qsl(self.rfile.read(int(length)).decode(errors="replace")))
        with self.server.lock:
            try:
                self.server.take(form)
            except RolecastError as error:
                self.server.error = error
            if not self.server.error and form.get("action") != "finish":
                self._reply(HTTPStatus.SEE_OTHER, "")
                return
            self._reply(HTTPStatus.OK, review_page.render(self.server.sitting, closed=True, error=self.server.error))
        self.server.shutdown()

    def _is_allowed(self) -> bool:
        if not (is_allowed := secrets.compare_digest(self.path.encode(), self.server.path.encode())):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the address that rolecast review printed")
        return is_allowed

    def _reply(self, status: HTTPStatus, page: str) -> None:
        self.send_response(status)
        for name, value in {**review_page.headers(), "Location": self.server.path}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_: object) -> None:
        pass


def review(options: Namespace, output: Output) -> Exit:
    sitting = Sitting(analysis_of(Store(find_store(options)).load(options.study)), options.limit)
    if sitting.question is None and not sitting.snapshot.judgments:
        output.say("No pair of outputs could change the verdict, so there is nothing to review.")
    else:
        _serve(sitting, options.port, output)
    result = Result(sitting.snapshot)
    if output.as_json:
        output.give(result.to_dict())
    else:
        output.say(summarise(result, output).ending())
    return Exit.OK


def _serve(sitting: Sitting, port: int, output: Output) -> None:
    try:
        server = _Server(sitting, port)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Can't listen on port {port} ({error}). Give another --port, or leave it out.") from None
    with server, suppress(KeyboardInterrupt):
        url = f"http://127.0.0.1:{server.server_port}{server.path}"
        output.say(f"Review at {url}\nEach judgment is saved at once. Press Ctrl-C to stop.")
        if sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        server.serve_forever(poll_interval=0.1)
    if server.error:
        raise server.error
