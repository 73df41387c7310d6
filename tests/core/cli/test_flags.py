"""Each flag that is declared or documented gets past the parser and the check of its setting."""

import io
import re
from pathlib import Path

import pytest

from rolecast._api.config import read_setting
from rolecast._api.keywords import SETTINGS
from rolecast._cli.parser import _build, given_settings, parse

DOCS = Path(__file__).parents[3] / "docs"


def ways_to_turn_on_or_off():
    for setting in SETTINGS.values():
        for flag in setting.flags:
            name, _, placeholder = flag.usage.partition(" ")
            if placeholder.endswith("|none"):
                yield f"{name}=none"
            elif not placeholder:
                yield from [name] if flag.const is not None else [name, f"--no-{name[2:]}"]


@pytest.mark.parametrize("flag", list(ways_to_turn_on_or_off()))
def test_a_switch_gives_a_value_that_its_setting_takes(flag):
    ((key, value),) = given_settings(parse(["run", flag], None)).items()
    read = read_setting(key, value, Path.cwd())
    if flag.startswith("--no-"):
        assert not read


@pytest.mark.parametrize("key", ["prior", "volatile"])
def test_an_optional_list_may_be_empty(key):
    assert read_setting(key, [], Path.cwd()) == SETTINGS[key].check(key, [])


def test_every_flag_in_the_reference_exists():
    helps = io.StringIO()
    for command in _build()[1]:
        parse([command, "--help-all" if command in ("init", "check", "run", "resume") else "--help"], helps)
    flags = re.compile(r"--[a-z][a-z-]+").findall
    assert set(flags((DOCS / "reference" / "cli.md").read_text())) - set(flags(helps.getvalue())) <= {"--version"}
