import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from core.serving.helpers import graph_of, search, solver
from rolecast import Goal, Model, Price, UsageError, use
from rolecast._serving import combo_file
from rolecast._util.files import decode, write_file

FROZEN = Path(__file__).with_name("combo_v1.yaml")
SMALL = "version: 1\nroles:\n  solver:\n    model: strong\n    params: {temperature: 0}\n"


class Client:
    model = "anything"


@pytest.fixture
def frozen(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "WEST_KEY"):
        monkeypatch.setenv(name, "sk-secret")
    return FROZEN


def written(text, encoding="utf-8"):
    Path("combo.yaml").write_bytes(text.encode(encoding))
    return "combo.yaml"


def test_an_exported_file_reproduces_the_winner_and_holds_no_secret(provider, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "sk-secret")
    strong = provider.model("strong", api_key_env="TEAM_KEY", params={"temperature": 0.25}, label="strong: #1")
    agent = solver(provider)
    result = search(agent, models={"solver": [provider.model("weak"), strong]}, prices=provider.prices)
    text = result.export("out/combo.yaml").read_text()
    data = yaml.safe_load(text)
    assert "sk-secret" not in text and "nominal" in text
    assert data["evidence"]["cost"] == pytest.approx(result.best.cost, rel=1e-3)
    assert data["evidence"]["interval"] == pytest.approx(result.best.interval, rel=1e-3)
    assert [rival["roles"]["solver"]["label"] for rival in data["rivals"]] == ["weak"]
    assert data["baseline"]["models"] == {"solver": "written"}
    for source in ("out/combo.yaml", result, data):
        before = len(provider.ledger)
        run = use(source).run(agent, "question 1")
        (sent,) = provider.ledger[before:]  # The search's cache holds this very call.
        assert (sent.model, sent.body["temperature"], sent.api_key) == ("strong", 0.25, "sk-secret")
        assert (run.combo, run.cost) == (result.best.combo, pytest.approx(sent.cost))


def test_a_price_given_to_the_search_by_name_is_exported(provider):
    agent = solver(provider)
    search(agent, models={"solver": ["weak", "strong"]}, prices=provider.prices).export("combo.yaml")
    assert use("combo.yaml").run(agent, "q", budget=1).cost == pytest.approx(provider.ledger[-1].cost)


def test_without_a_winner_another_combo_can_be_chosen(provider):
    agent = solver(provider)
    models, contenders = {"solver": [provider.model("weak")]}, {"mine": {"solver": provider.model("strong")}}
    result = search(agent, models=models, contenders=contenders, goal=Goal(min_score=2), prices=provider.prices)
    with pytest.raises(UsageError, match=r"combo=result\.closest"):
        result.export("combo.yaml")
    with pytest.raises(UsageError, match=r"no combo 'mien'.*'mine'"):
        result.export("combo.yaml", "mien")
    assert not Path("combo.yaml").exists()
    for combo, model in [(result.closest, "strong"), ("mine", "strong"), ("baseline", "written")]:
        assert use(result.export("combo.yaml", combo)).run(agent, "q").output == model
    assert use(result, combo={"solver": "weak"}).run(agent, "q").output == "weak"
    with pytest.raises(UsageError, match="Can't write"):
        result.export(".", "mine")


def test_a_model_object_is_bound_again_by_its_label(provider):
    from langchain_openai import ChatOpenAI

    llm, graph = ChatOpenAI(model="strong", base_url=provider.base_url, api_key="sk-secret"), graph_of(provider)
    dataset = [({"question": "q"}, "strong")]
    candidate = Model(llm, label="house model", price=Price(10, 20))
    result = search(graph, dataset=dataset, models={"solver": [candidate]}, baseline=False, prices=provider.prices)
    assert "sk-secret" not in result.export("combo.yaml").read_text()
    with pytest.raises(UsageError, match=r"models=\{'house model': "):
        use("combo.yaml")
    for deployment in (use("combo.yaml", models={"house model": llm}), use(result)):
        run = deployment.run(graph, {"question": "q"})
        assert (run.output["answer"], run.combo) == ("strong", {"solver": "house model"})
        assert run.calls[-1].cost == pytest.approx(provider.ledger[-1].cost)


def test_version_1_is_read_as_it_always_was(frozen):
    deployment = use(frozen, models={"my-client": Client()})
    assert deployment.combo == {
        "planner": "openai:gpt-5-mini(reasoning_effort=low)",
        "research/model": "local",
        "critic": "my-client",
        "solver": "anthropic:claude-haiku-4-5",
    }
    low = {"reasoning_effort": "low"}
    assert [
        (model.name, model.base_url, model.params) for model in deployment._revision.policy.choices["planner"].models
    ] == [
        ("azure:gpt-5-mini", "https://example.invalid/openai/v1", low),
        ("openai:gpt-5-mini", None, low),
        ("openai:gpt-5-mini", "http://127.0.0.1:8000/v1", low),
        ("anthropic:claude-haiku-4-5", None, {}),
    ]
    file = combo_file.load(frozen)
    assert file.roles["planner"].endpoints[1].price == Price(0.01, 0.02, 0.001)
    assert [(rival.name, rival.cascade, rival.evidence["score"]) for rival in file.rivals] == [
        ("cheap", None, 0.7),
        (None, "careful", 0.86),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALL.replace("\n", "\r\n"),
        "---\n" + SMALL.replace("\n", "  # note\n\n") + "...\n",
        SMALL.replace("1", '"1"').rstrip(),
        json.dumps(yaml.safe_load(SMALL)),
        "version: 1\nevidence: &mine {model: strong, params: {temperature: 0}}\nroles: {solver: {<<: *mine}}",
    ],
)
def test_a_file_as_people_save_it_reads_the_same(text):
    assert combo_file.load(written(text)).roles["solver"].models == (Model("strong", params={"temperature": 0}),)


def test_an_edit_applies_to_the_next_use():
    assert use(written("version: 1\nroles: {solver: aa}")).combo == {"solver": "aa"}
    assert use(written("version: 1\nroles: {solver: bb}")).combo == {"solver": "bb"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a combo file"),
        ("model_list: []", "not a combo file"),
        (SMALL.replace("version: 1\n", ""), "Add the line `version: 3`"),
        (SMALL.replace("1", "4") + "novelty: 1", "version 4.*Upgrade"),
        (SMALL.replace("1", "one"), "no version 'one'"),
        (SMALL.replace("roles", "role"), "Did you mean 'roles'"),
        ("version: 1\nroles:\nsolver: strong", "indent it under"),
        ("version: 1\nroles:\n", "needs either `roles`"),
        (SMALL + "  solver: weak", "'solver' is given twice, on lines 3 and 6"),
        (SMALL + "    fallback: weak", "Role 'solver'.*Did you mean 'fallbacks'"),
        (SMALL + "    temperature: 1", "go in params"),
        (SMALL + "    api_key: sk-secret", "Did you mean 'api_key_env'"),
        (SMALL + "    api_key_env: sk-secret", "not a key"),
        (SMALL + "    price: {input: $1, output: 2}", "finite number"),
        (SMALL + "    price: 3", "must be a table"),
        (SMALL + "  planner:\n", "Role 'planner'.*not None"),
        (SMALL + "  planner: 3.10", "quote it"),
        (SMALL + "  on: weak", "Put it in quotes"),
        (SMALL + "\tlabel: sk-secret", "Line 6.*not tabs"),
        (SMALL + "<<<<<<< HEAD\nx: 1", "not valid YAML"),
        (SMALL + "study: {date: 2026-13-01}", "in quotes"),
        (SMALL + "study: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (SMALL + "rivals: [{roles: {solver: {modle: weak}}}]", "Rival 1.*Did you mean 'model'"),
        (SMALL + "evidence: &loop [*loop]", "aliases"),
        (SMALL + "evidence: " + "[" * 700, "nested too deeply"),
        (SMALL + "#" * combo_file.MAX_BYTES, "over the limit of 5 MB"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_slip_is_named(text, message):
    with pytest.raises(UsageError, match=f"combo.yaml.*{message}") as caught:
        use(written(text))
    assert "sk-secret" not in str(caught.value)


def test_a_file_that_cannot_be_read_is_named():
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        use(written(SMALL, "utf-16"))
    with pytest.raises(UsageError, match=r"Did you mean 'combo\.yaml'"):
        use("combo.yml")


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.sampled_from(["1e3", "no"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(values)
def test_what_is_written_is_read_back(value):
    file = write_file("any.yaml", combo_file.dump({"value": value}))
    assert combo_file.parse(decode(file, file.read_bytes())) == {"value": value}


@given(st.sampled_from(["model", "object", "params", "price", "label", "base_url", "endpoints", "fallbacks"]), values)
def test_any_setting_is_read_or_refused_clearly(key, value):
    try:
        file = combo_file.from_data({"version": 1, "roles": {"solver": {"model": "strong", key: value}}})
    except UsageError as error:
        assert "Role 'solver'" in str(error)
    else:
        assert file.roles["solver"].models


def test_a_litellm_config_has_an_alias_for_each_role(frozen):
    text = use(frozen, models={"my-client": Model("google:gemini-2.5-flash", api_key_env="WEST_KEY")}).to_litellm(
        "p.yaml"
    )
    config = yaml.safe_load(text.read_text())
    aliases = {entry["model_name"]: entry["litellm_params"] for entry in config["model_list"]}
    assert "sk-secret" not in text.read_text()
    assert aliases["solver"] == {"model": "anthropic/claude-haiku-4-5", "api_key": "os.environ/ANTHROPIC_API_KEY"}
    assert aliases["critic"]["model"] == "gemini/gemini-2.5-flash"
    assert aliases["planner"]["reasoning_effort"] == "low"
    assert aliases["research/model"] == {
        "model": "openai/llama3:8b",
        "api_base": "http://127.0.0.1:11434/v1",
        "api_key": "none",
        "input_cost_per_token": 1e-7,
        "output_cost_per_token": 2e-7,
    }
    (chain,) = config["router_settings"]["fallbacks"]
    assert [aliases[name]["model"] for name in chain["planner"]][1:] == [
        "openai/gpt-5-mini",
        aliases["solver"]["model"],
    ]


def test_a_result_is_exported_for_litellm_if_its_models_have_endpoints(provider):
    result = search(solver(provider), models={"solver": ["weak", provider.model("strong")]}, prices=provider.prices)
    (entry,) = yaml.safe_load(result.export("proxy.yaml", format="litellm").read_text())["model_list"]
    assert (entry["model_name"], entry["litellm_params"]["model"]) == ("solver", "openai/strong")
    with pytest.raises(UsageError, match="needs an endpoint for role 'solver'"):
        result.export("proxy.yaml", {"solver": "weak"}, format="litellm")
