import json
from pathlib import Path

import pytest

import rolecast
from rolecast._adapters import References, Variables, is_installed, walk
from rolecast._util.user_code import describe_code

GREETING = "Hello there."


@pytest.mark.parametrize(
    ("path", "installed"),
    [
        (json.__file__, True),
        (pytest.__file__, True),
        (rolecast.__file__, True),
        ("<frozen os>", True),
        ("/home/ada/.local/lib/python3.11/site-packages/openai/__init__.py", True),
        ("/usr/lib/python3/dist-packages/yaml/__init__.py", True),
        (__file__, False),
        ("<string>", False),
    ],
)
def test_what_is_installed(path, installed):
    assert is_installed(path) == installed


def test_no_part_of_rolecast_is_taken_for_the_users():
    assert all(is_installed(str(path)) for path in Path(rolecast.__file__).parent.rglob("*.py"))
    assert list(describe_code([rolecast.budget_left])) == ["budget_left"]
    assert not References(lambda: [rolecast.optimize]).is_complete()


def test_variables_are_what_a_function_takes_from_outside():
    def greet(name, times=2, *, end="!"):
        return (lambda: json.dumps(GREETING + name + early + late + end))() * times

    early = "set"
    variables = Variables(greet)
    assert variables.closure == {"early": "set"}
    late = "set too"
    assert variables.closure == {"early": "set", "late": "set too"}
    assert variables.defaults == {0: 2, "end": "!"}
    assert [value for _, value in variables.named()] == [json, GREETING, json.dumps]


def test_a_walk_goes_depth_first_and_ends_on_a_cycle():
    inner = ["b", "c"]
    outer = ["a", inner, "d", inner]
    inner.append(outer)
    found = walk([outer, "e"], lambda value: value if isinstance(value, list) else ())
    assert [value for value in found if isinstance(value, str)] == list("abcde")


def test_following_a_lazy_proxy_does_not_wake_it():
    class Proxy:
        __slots__ = ()

        def __getattr__(self, name):
            raise RuntimeError(f"woken for {name}")

    proxy = Proxy()
    assert id(proxy) in map(id, References(lambda: [lambda: proxy]).reached)
    assert list(describe_code([lambda: proxy]))
