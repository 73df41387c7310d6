"""`rolecast review`: serves a page with two runs side by side, their differences marked, for a person to compare."""

from __future__ import annotations

import difflib
import re
import secrets
import sys
import threading
import webbrowser
from argparse import Namespace
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from markupsafe import Markup

from rolecast._analysis.case import critical
from rolecast._analysis.proof import Sitting
from rolecast._analysis.records import ScoreFormat
from rolecast._analysis.reviews import outcome_of
from rolecast._analysis.study import Analysis
from rolecast._api.result import Result, Store, analysis_of
from rolecast._cli.output import Exit, Output
from rolecast._cli.store import find_store, summarise
from rolecast._engine.domain.records import Trial
from rolecast._report.opening import Opening
from rolecast._report.page import asset, script_hash, templates
from rolecast._report.wording import answer_in
from rolecast._util.errors import RolecastError, UsageError
from rolecast._util.plain_data import to_text

_LONGEST_FORM = 1000  # Bytes.
_SIDES = {"left": 1, "right": 2, "same": 0}
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    f"script-src {script_hash(asset('review.js'))}; form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}

# A word, or one character of a script that has no spaces, with the space that follows.
_TOKEN = re.compile(r"(?:[^\W\u2e80-\U0003ffff]+|\S)\s*|\s+")
_MOST_TO_ALIGN = 2000  # Tokens. The time grows with the square.


class _Server(ThreadingHTTPServer):
    """Listens on loopback, and answers only at a secret path, as other users and web pages can reach that too."""

    def __init__(self, sitting: Sitting, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.sitting, self.lock = sitting, threading.Lock()
        self.path = f"/{secrets.token_urlsafe(24)}"
        self.error: RolecastError | None = None

    def take(self, form: dict[str, str]) -> None:
        """A form from a page that is out of date, as after a double key press, is about a pair that nobody saw."""
        if form.get("shown") != identity(self.sitting):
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
                self._reply(HTTPStatus.OK, render(self.server.sitting))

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
            self._reply(HTTPStatus.OK, render(self.server.sitting, closed=True, error=self.server.error))
        self.server.shutdown()

    def _is_allowed(self) -> bool:
        if not (is_allowed := secrets.compare_digest(self.path.encode(), self.server.path.encode())):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the address that rolecast review printed")
        return is_allowed

    def _reply(self, status: HTTPStatus, page: str) -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Location": self.server.path}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_: object) -> None:
        pass


def review(options: Namespace, output: Output) -> Exit:
    analysis = analysis_of(Store(find_store(options)).load(options.study))
    sitting = Sitting(analysis.snapshot, analysis.proof, options.limit)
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


class Piece(NamedTuple):
    text: str
    differs: bool


def identity(sitting: Sitting) -> str:
    """Changes with every judgment and undo."""
    return f"{len(sitting.snapshot.judgments)} {sitting.question and sitting.question.judgment.datapoint}"


def render(sitting: Sitting, *, closed: bool = False, error: Exception | None = None) -> str:
    question = None if closed else sitting.question
    parts: dict[str, Any] = {}
    if question:
        first, second = (_texts(trial, question.pair.input) for trial in question.sides)
        parts["rows"] = {name: marked(first[name], second[name]) for name in first if first[name] or second[name]}
        parts["nearness"], parts["standing"] = _standing(sitting)
    else:
        parts["opening"] = Opening(Analysis(sitting.snapshot))
    return templates.get_template("review.html").render(
        sitting=sitting,
        question=question,
        closed=closed,
        error=error and str(error),
        shown=identity(sitting),
        style=Markup(asset("report.css")),
        script=Markup(asset("review.js")),
        **parts,
    )


def _standing(sitting: Sitting) -> tuple[float, str]:
    """How much of the evidence for a proof there is, from 0 to 1, and the same in words."""
    assert sitting.question
    case = sitting.question.case
    if sitting.proof.reviews and sitting.proof.proven():
        return 1.0, "A saving is proven. These pairs may prove a larger one."
    if not case.is_large_enough:
        return 0.0, f"A proof takes more than these {case.size:,} datapoints, but reviews can find a combo to try."
    if not case.is_judged or case.gap is None:
        return 0.0, "Too few pairs of this candidate have been judged to say."
    score, (low, high) = ScoreFormat(case.scale.span), case.gap.score.interval
    needed = f"above {score.signed(-case.goal.margin)}" if case.saves.on_average else "above 0"
    interval = f"{score.signed(low)} to {score.signed(high)}"
    words = f"The difference from today's agent lies from {interval}. A proof needs all of that {needed}."
    return min(max(case.z / critical(case.tail), 0.0), 1.0), words


def _texts(trial: Trial, input: object) -> dict[str, str]:
    outcome = outcome_of(trial)
    whole = outcome["output"]
    answer = answer_in(whole)
    if isinstance(answer, dict) and answer == whole:  # A graph's state repeats its input, which is no answer.
        given = input if isinstance(input, dict) else dict.fromkeys(whole, input)
        added = {name: value for name, value in whole.items() if name not in given or value != given[name]}
        answer = answer_in(added) if added else whole
    calls = (
        "\n  ".join([use.name, *(f"{name}: {to_text(value, indent=1)}" for name, value in use.arguments.items())])
        for use in trial.tool_calls
    )
    return {
        "Output": to_text(answer, indent=1),
        "Error": outcome.get("error", ""),
        "Tool calls": "\n".join(calls),
        "Whole output": "" if whole == answer else to_text(whole, indent=1),
    }


def marked(first: str, second: str) -> tuple[list[Piece], list[Piece]]:
    """Each text in pieces that the other has too, and pieces that it lacks."""
    one, other = _TOKEN.findall(first), _TOKEN.findall(second)
    if max(len(one), len(other)) > _MOST_TO_ALIGN:
        one, other = first.splitlines(keepends=True), second.splitlines(keepends=True)
    these, those = ([token.rstrip(" ") for token in tokens] for tokens in (one, other))
    changes = difflib.SequenceMatcher(None, these, those, autojunk=len(one) > _MOST_TO_ALIGN).get_opcodes()
    left = [Piece("".join(one[start:end]), kind != "equal") for kind, start, end, _, _ in changes if end > start]
    right = [Piece("".join(other[start:end]), kind != "equal") for kind, _, _, start, end in changes if end > start]
    return left, right
