"""`rolecast rollout`, which shows and overrules the latest rollout in a feedback log."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from pathlib import Path

from rolecast._cli.output import Exit, Output
from rolecast._serving.feedback import Feedback
from rolecast._util.errors import UsageError

_BEGIN = 'Begin one with rolecast.use("combo.yaml", rollout=0.05, feedback=rolecast.Feedback("feedback.sqlite")).'


def rollout(options: Namespace, output: Output) -> Exit:
    if not Path(options.log).expanduser().is_file():  # Opening a log would make one.
        raise UsageError(f"There is no feedback log {options.log}. Name the log of your rollout. {_BEGIN}")
    feedback = Feedback(options.log)
    if options.state:
        feedback.overrule(options.state)
        if feedback._log.is_behind:
            output.say("The log is busy, so your decision is queued. It holds as soon as the log can be written.")
    if (found := feedback.rollout) is None:
        raise UsageError(f"{options.log} has no rollout. {_BEGIN}")
    output.give(dataclasses.asdict(found), str(found))
    return Exit.OK
