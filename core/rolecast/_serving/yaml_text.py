"""Reads and writes YAML that people edit."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from rolecast._util.errors import UsageError

_MOST_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> Any:
        in_line = all(isinstance(item, (int, float)) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=in_line)


_Dumper.add_representer(list, _Dumper.represent_list)
# PyYAML follows YAML 1.1, where `1e-6` is text.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def parse(text: str) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, which quotes the line, and with it any key that was pasted there.
        line = f"Line {error.problem_mark.line + 1}" if error.problem_mark else "It"
        raise UsageError(
            f"{line} is not valid YAML: {error.problem}. Check its quotes, and indent with spaces, not tabs."
        ) from None
    except yaml.YAMLError:
        raise UsageError("It holds control characters. Save it as plain UTF-8 text.") from None
    except RecursionError:
        raise UsageError("It is nested too deeply to be a combo file.") from None
    except UsageError:
        raise
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's, for a value like the date 2026-13-01.
        raise UsageError(f"It holds a value that YAML can't read ({error}). Put that value in quotes.") from None


def _check(root: yaml.Node) -> None:
    """PyYAML keeps the last of two equal keys without a word, and lets aliases multiply without end."""
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        count += 1
        if count + len(pending) > _MOST_VALUES:
            raise UsageError(f"Its aliases expand to over {_MOST_VALUES:,} values. Write the values out.")
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    line = key.start_mark.line + 1
                    if key.value in lines:
                        raise UsageError(
                            f"{key.value!r} is given twice, on lines {lines[key.value]} and {line}. Keep one."
                        )
                    lines[key.value] = line
                pending += (key, value)


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=116)


def with_sections(text: str, sections: Mapping[str, Any]) -> str:
    """A table's text with these keys set, and its comments kept."""
    wanted, edited = {**parse(text), **sections}, text.rstrip("\n") + "\n"
    for key, value in sections.items():
        new = dump({key: value})
        old = re.search(rf"^{key}:.*\n(\n*[ \t].*\n)*", edited, re.MULTILINE)  # With the lines indented below it.
        edited = edited[: old.start()] + new + edited[old.end() :] if old else edited + new
    with suppress(UsageError):
        if parse(edited) == wanted:
            return edited
    return dump(wanted)  # It is laid out in another way, such as JSON's.
