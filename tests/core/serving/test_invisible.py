"""Characters that pasting leaves in a combo file."""

import pytest

from rolecast import UsageError
from rolecast._serving import combo_file


@pytest.mark.parametrize(
    "roles",
    [
        "\xa0\xa0solver: weak",
        "  solver:\xa0weak",
        "  solver:\u202fweak\n  planner: weak",
        "  solver\u200b: weak",
        "  solver: weak\xa0",
        "  solver: weak\xa0# cheap",
        "  solver: [weak,\xa0strong]",
    ],
)
def test_one_in_the_layout_is_named_with_its_line(roles):
    with pytest.raises(UsageError, match=r"Line 3 has .*space"):
        combo_file.parse(f"version: 1\nroles:\n{roles}\n")


@pytest.mark.parametrize("text", ["\xa0a", "Prix\xa0:\xa05\xa0", "a\u200b"])
def test_one_in_a_text_is_written_and_read_back(text):
    assert combo_file.parse(combo_file.dump({"instructions": text})) == {"instructions": text}
