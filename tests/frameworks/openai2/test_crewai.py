import asyncio
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from crewai import LLM, Agent, Crew, Process, Task
from crewai.telemetry import Telemetry
from crewai.tools import BaseTool, tool
from pydantic import BaseModel

import rolecast
from docs.pages import DOCS
from docs.test_examples import run
from frameworks.suite import FrameworkSuite, role_of
from integrations.suites import IntegrationSuite, ToolSuite
from rolecast import UsageError
from rolecast.testing import Provider, ToolCall


def member(role, llm, **options):
    return Agent(role=role, goal="Help.", backstory=f"You are the {role}.", llm=llm, **options)


def task(agent, description="Answer {question}", **options):
    return Task(description=description, expected_output="A few words.", agent=agent, **options)


def crew_of(*agents, **options):
    return Crew(agents=list(agents), tasks=[task(agent) for agent in agents], **options)


class TestContract(IntegrationSuite):
    budget = 0.02

    def build(self, blueprint):
        def llm():
            options = {name: getattr(blueprint, name) for name in ("base_url", "api_key", "max_tokens", "stream")}
            return LLM(blueprint.model, provider="openai", **options)

        options = {"max_retry_limit": 0}  # It would run the task again, and the suite counts calls.
        solver = member("solver", llm(), tools=[tool(blueprint.tool)], **options)
        return crew_of(member("planner", llm(), **options), solver)

    def serve(self, target, question, *, stream):
        return target.kickoff({"question": question})

    def text(self, output):
        return output.raw

    def optimize(self, target, *, stream, **keywords):
        if "budget" in keywords:  # Many trials at once could use it up before one of them ends.
            keywords["concurrency"] = 1
        return rolecast.optimize(target, **keywords)


class TestTools(ToolSuite):
    def build(self, clerk):
        llm = LLM("base", provider="openai", base_url=clerk.base_url, api_key="key")
        worker = member("clerk", llm, tools=list(map(tool, clerk.tools)))

        @tool
        def ask_clerk(question: str) -> str:
            """Ask."""
            return crew_of(worker.copy()).kickoff({"question": question}).raw

        return crew_of(member("boss", llm, tools=[ask_clerk]) if clerk.delegated else worker)

    def text(self, output):
        return output.raw

    @pytest.mark.parametrize("as_class", [False, True])
    def test_tools_of_one_name_have_their_own_replayed_results(self, as_class):
        class Search(BaseTool):
            name: str = "search"
            description: str = "Search."
            topic: str

            def _run(self, query: str) -> str:
                return self.topic

        def search_over(topic):
            def search(query: str) -> str:
                """Search."""
                return topic

            return Search(topic=topic) if as_class else tool(search)

        def agent(question):
            LLM("base", provider="openai", base_url=provider.base_url, api_key="key").call(question)
            return [search_over(topic).run(query="policy") for topic in ("leave", "laptops")]

        with Provider(lambda request: "ok", prices=dict.fromkeys(["base", "small"], rolecast.Price(1, 1))) as provider:
            result = rolecast.optimize(
                agent,
                dataset=[("q", "a")],
                models={"agent": ["small"]},
                score=lambda expected, output: 1,
                tools={"search": "replay"},
                repeats=2,
                concurrency=1,
                baseline=False,
                prices=provider.prices,
                store=None,
            )
        assert [trial.output for trial in result.trials] == [["leave", "laptops"]] * 2
        assert [use.source for use in result.trials[1].tool_calls] == ["replay"] * 2


class TestCrewAI(FrameworkSuite):
    distribution = "crewai"
    roles = None

    def members(self, **options):
        return member("planner", self.written[0]), member("solver", self.written[1], **options)

    def build(self, provider):
        return crew_of(*self.members())

    def served(self, provider, agent, combo=None):
        combo = combo or {"planner": "small", "solver": "large"}
        run = rolecast.use(combo, prices=provider.prices).run(agent, "q1")
        assert run.cost == pytest.approx(provider.billed)
        assert [call.model for call in run.calls] == [entry.model for entry in provider.ledger]
        return [(call.role, call.model) for call in run.calls]

    @pytest.mark.parametrize("way", ["akickoff", "kickoff_async", "stream", "time limit", "async task", "lone agents"])
    def test_every_way_of_running_names_the_agents(self, provider, way):
        planner, solver = self.members(max_execution_time=60 if way == "time limit" else None)
        tasks = [task(planner, async_execution=way == "async task"), task(solver)]
        agent = crew = Crew(agents=[planner, solver], tasks=tasks, stream=way == "stream")
        if "kickoff" in way:
            agent = lambda question: asyncio.run(getattr(crew, way)({"question": question}))  # noqa: E731
        elif way == "lone agents":
            agent = lambda question: asyncio.run(solver.akickoff(planner.kickoff(question).raw))  # noqa: E731
        assert self.served(provider, agent) == [("planner", "small"), ("solver", "large")]

    def test_a_managers_model_doesnt_reach_the_coworker_it_delegates_to(self, provider):
        def script(request):
            if "delegate_work_to_coworker" in request.tools and not request.tool_results:
                return ToolCall("delegate_work_to_coworker", {"task": "q1", "context": "", "coworker": "solver"})
            return "Done."

        provider.script = script
        options = {"process": Process.hierarchical, "manager_llm": "gpt-4o"}
        crew = Crew(agents=list(self.members()), tasks=[task(None)], **options)
        manager = ("Crew Manager", "small")
        assert self.served(provider, crew, dict([manager])) == [manager, ("solver", "gpt-4.1"), manager]

    def test_the_example_in_the_docs_runs(self, monkeypatch):
        with Provider(lambda request: "51") as provider:
            for name, value in provider.env().items():
                monkeypatch.setenv(name, value)
            assert run(DOCS / "frameworks" / "crewai.md")["result"].best.score == 1
        assert {entry.model for entry in provider.ledger} == {"gpt-5.4", "gpt-5.4-mini"}

    def test_a_role_keeps_its_placeholder_and_loses_yamls_line_break(self, provider):
        crew, named = crew_of(member("{question}  expert\n", "gpt-4o")), ("{question} expert", "small")
        assert self.served(provider, crew, dict([named])) == [named]

    def test_agent_covers_those_that_a_combo_doesnt_name(self, provider):
        calls = self.served(provider, self.build(provider), {"agent": "small", "solver": "large"})
        assert calls == [("agent", "small"), ("solver", "large")]

    @pytest.mark.parametrize("role", ["agent", "crew"])
    def test_a_whole_crew_can_be_searched_as_one_role(self, provider, role):
        def agent(question):
            return self.build(provider).kickoff({"question": question})

        marked = agent if role == "agent" else rolecast.role(role)(agent)
        result = self.search(provider, marked, models={role: list(self.candidates)}, selector="auto")
        assert result.best.combo == {role: "anthropic:large"} and result.baseline.cost
        assert {role_of(entry.request) for entry in provider.ledger if entry.model == "large"} == {"planner", "solver"}

    def test_built_in_scorers_read_a_structured_answer(self, provider):
        class Total(BaseModel):
            total: int

        provider.script, solver = lambda request: {"total": 4}, member("solver", "gpt-4o")
        crew = Crew(agents=[solver], tasks=[task(solver, output_pydantic=Total)])
        assert self.search(provider, crew, dataset=[("q1", "4")], models=["openai:small"]).best.score == 1

    @pytest.mark.parametrize("native", [True, False], ids=["function calling", "ReAct"])
    def test_a_tool_class_gets_its_stand_in(self, provider, monkeypatch, native):
        class Refund(BaseTool):
            name: str = "Refund Order"
            description: str = "Refund an order."

            def _run(self, order: int) -> str:
                return "real refund"

        def script(request):
            if outcome := next((word for word in ("real refund", "pretended 7") if word in request.text), None):
                return outcome if native else f"Thought: done\nFinal Answer: {outcome}"
            action = 'Thought: go\nAction: refund_order\nAction Input: {"order": 7}'
            return ToolCall("refund_order", {"order": 7}) if native else action

        provider.script, solver = script, member("solver", "gpt-4o", tools=[Refund()])
        monkeypatch.setattr(type(solver.llm), "supports_function_calling", lambda _: native)
        options = {"dataset": [("q1", "pretended 7")], "tools": {"refund_order": lambda order: f"pretended {order}"}}
        assert {trial.score for trial in self.search(provider, crew_of(solver), **options).trials} == {1}
        assert solver.tools[0].run(order=7) == "real refund"

    def test_delegation_needs_no_mode(self, provider):
        def script(request):
            if "delegate_work_to_coworker" in request.tools and not request.tool_results:
                return ToolCall("delegate_work_to_coworker", {"task": "q1", "context": "", "coworker": "solver"})
            return "Done."

        provider.script = script
        crew = Crew(agents=list(self.members()), tasks=[task(None)], process=Process.hierarchical, manager_llm="gpt-4o")
        result = self.search(provider, crew, 1, models={"solver": ["openai:small"]}, tools=None)
        assert {(use.name, use.effect) for trial in result.trials for use in trial.tool_calls} == {
            ("delegate_work_to_coworker", "delegate")
        }

    def test_trials_write_no_output_file_and_send_no_telemetry(self, provider):
        planner, solver = self.members()
        crew = Crew(agents=[planner, solver], tasks=[task(planner), task(solver, output_file="answer.txt")])
        enabled, sends = SimpleNamespace(ready=True, _is_telemetry_disabled=lambda: False), []

        def agent(question):
            sends.append(Telemetry._should_execute_telemetry(enabled))
            return crew.copy().kickoff({"question": question})

        self.search(provider, agent, 1, models=["openai:small"])
        assert sends and not any(sends) and not Path("answer.txt").exists()
        agent("q1")
        assert sends[-1] and Path("answer.txt").exists()

    def test_trials_leave_the_run_that_crewai_can_replay(self, provider):
        (own := self.build(provider)).kickoff({"question": "q9"})
        self.search(provider, self.build(provider), 1, models=["openai:small"])
        assert [each["inputs"] for each in own._task_output_handler.load()] == [{"question": "q9"}] * 2

    def test_an_edited_prompt_changes_the_study(self, provider):
        for _ in range(2):
            self.search(provider, self.build(provider), 1, models=["openai:small"], study="crew")
        (edited := self.build(provider)).agents[0].goal = "Hinder."
        with pytest.raises(UsageError, match="changed"):
            self.search(provider, edited, 1, models=["openai:small"], study="crew")

    @pytest.mark.parametrize(
        ("keywords", "message"),
        [
            ({"models": {"Solver": ["openai:small"]}}, "Did you mean 'solver'"),
            ({"dataset": [({"topic": "q1"}, "a")]}, "must be a dict with question"),
        ],
    )
    def test_a_slip_is_refused_before_any_call(self, provider, keywords, message):
        with pytest.raises(UsageError, match=message):
            self.search(provider, self.build(provider), **keywords)
        assert not provider.ledger

    def test_a_crew_that_trials_share_stops_the_search(self, provider):
        crew, refused, answer = self.build(provider), threading.Event(), provider.script

        def agent(question):
            try:
                return crew.kickoff({"question": question})
            except Exception:
                refused.set()

        provider.script = lambda request: refused.wait(60) and asyncio.run(answer(request))
        with pytest.raises(UsageError, match=r"crew\.copy\(\)"):
            self.search(provider, agent, models={"solver": ["openai:small"]})

    def test_a_crew_that_has_run_is_refused(self, provider):
        (crew := self.build(provider)).kickoff({"question": "q9"})
        with pytest.raises(UsageError, match="already run"):
            self.search(provider, crew)
        assert len(provider.ledger) == 2

    def test_a_crew_with_memory_is_refused(self, provider):
        with pytest.raises(UsageError, match="memory=False"):
            self.search(provider, crew_of(*self.members(), memory=True))
        solver = self.members()[1]
        solver.memory = True
        with pytest.raises(UsageError, match="memory=False"):
            self.search(provider, lambda question: solver.execute_task(task(solver)))
        assert not provider.ledger
