"""The candidate as data: its arguments, combo files, and a study that continues."""

import pickle
from pathlib import Path

import pytest
import yaml

import rolecast
from core.serving.escalation.helpers import agent_of, answering, measured, two_drafts
from rolecast import Escalate, Model, UsageError

pytestmark = pytest.mark.filterwarnings("ignore:The verdict")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"drafts": []}, "1 to 8 drafts"),
        ({"drafts": [two_drafts()]}, "can't be another Escalate"),
        ({"to": None}, "None"),
        ({"always": [3]}, "always takes tools or their names"),
        ({"same": "exakt"}, "Did you mean 'exact'"),
        ({"same": 1}, "a function of two texts"),
        ({"when": {"tool_error": 1}}, "Did you mean 'tool_errors'"),
        ({"when": {"steps": 0}}, "when's steps"),
        ({"when": {}}, "when is empty"),
        ({"when": "steps > 3"}, "a function of the run so far"),
        ({"when": lambda: True}, r"when must take \(run\)"),
        ({"same": lambda text: True}, "same must take"),
        ({"same": "numeric"}, "there is only one"),
        ({"always": "refund, cancel"}, "one name for each tool"),
        ({"label": 3}, "label must be text"),
    ],
)
def test_bad_arguments_are_named(options, said):
    with pytest.raises(UsageError, match=said):
        Escalate(**{"drafts": ["small"], "to": "large", **options})


def test_drafts_may_come_from_an_iterator():
    assert Escalate((name for name in ("small", "mini")), to="large") == two_drafts()


def test_a_label_in_place_of_the_candidate_is_not_sent_as_a_models_name():
    with answering() as provider, pytest.raises(UsageError, match=r"write Escalate\("):
        measured(provider, two_drafts().label)
    assert not provider.ledger


def test_its_label_tells_it_from_others_and_it_can_go_to_a_worker():
    escalate = two_drafts(always="refund", same="numeric", when={"steps": 3})
    assert escalate.label == "small + mini -> large (always refund; same numeric; when 3 steps)"
    assert pickle.loads(pickle.dumps(escalate)) == escalate != two_drafts()


def test_a_combo_file_holds_it_whole_under_a_version_that_older_releases_refuse():
    with answering(small="It is 42", mini="42") as provider:
        drafts = [Model("small", params={"temperature": 0.5}), "mini"]
        candidate = Escalate(drafts, to="large", always="refund", same="numeric", when={"tool_errors": 2})
        result = measured(provider, candidate)
        result.export("combo.yaml")
        run = rolecast.use("combo.yaml").run(agent_of(provider), "q")
        with pytest.raises(UsageError, match="which a proxy can't do"):
            result.export("proxy.yaml", result.best, format="litellm")
    data = yaml.safe_load(Path("combo.yaml").read_text())
    role = data["roles"]["solver"]
    assert (data["version"], role["always"], role["when"]) == (3, ["refund"], {"tool_errors": 2})
    assert (run.output, run.combo) == ("small", {"solver": candidate.label})
    assert run.cost == pytest.approx(sum(entry.cost for entry in provider.ledger[-2:]))
    assert [entry.body.get("temperature") for entry in provider.ledger if entry.model == "small"] == [0.5, 0.5]


def test_a_file_names_one_that_holds_code_and_is_given_it_again():
    candidate = two_drafts(when=lambda run: True, label="careful")
    with answering() as provider:
        result = measured(provider, candidate)
        result.export("combo.yaml")
        with pytest.raises(UsageError, match="Pass it again"):
            rolecast.use("combo.yaml")
        assert rolecast.use("combo.yaml", models={"careful": candidate}).run(agent_of(provider), "q").output == "large"
    assert [(rate.drafts, rate.to) for rate in result.escalations] == [(("small", "mini"), "large")]


@pytest.mark.parametrize(
    ("role", "said"),
    [
        ("small+mini->large", "with spaces"),
        ("{drafts: [small]}", "needs both `drafts`"),
        ("{drafts: [small], to: large, allways: [refund]}", "Did you mean 'always'"),
        ("{drafts: [small], to: large, when: 'rules.py:stuck'}", "when takes a function"),
        ("{model: large, fallbacks: [{drafts: [small], to: mini}]}", "can't be one"),
    ],
)
def test_a_bad_file_is_explained(role, said):
    Path("combo.yaml").write_text(f"version: 2\nroles:\n  solver: {role}\n")
    with pytest.raises(UsageError, match=said):
        rolecast.use("combo.yaml")


@pytest.mark.parametrize("other", [{"when": {"steps": 1}}, {"when": lambda run: run.steps > 5}])
def test_a_study_does_not_mix_two_escalations_of_one_label(other):
    keywords = {"store": "store", "study": "s"}
    with answering() as provider:
        agent = agent_of(provider)
        for _ in range(2):
            measured(provider, two_drafts(label="mine", when=lambda run: run.steps > 1), agent, **keywords)
        assert len(provider.ledger) == 3
        with pytest.raises(UsageError, match="mine"):
            measured(provider, two_drafts(label="mine", **other), agent, **keywords)


def test_a_missing_price_names_the_draft_before_any_call():
    with answering() as provider, pytest.raises(UsageError, match="No price is known for tiny"):
        measured(provider, Escalate("tiny", to="large"), budget=1)
    assert not provider.ledger
