"""A chat model's call is chosen for once and paid for once, however its client reaches the model."""

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

import rolecast
from integrations.langgraph.helpers import (
    LOCAL_CALL,
    LOCAL_PRICE,
    Local,
    StreamingLocal,
    answers,
    candidates,
    client,
    line,
    search,
)
from rolecast import Model

USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}


class Mocked(ChatOpenAI):
    """Of a class that is known to send HTTP, which it doesn't."""

    def _generate(self, messages, stop=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("mocked", usage_metadata=USAGE))])

    def _stream(self, messages, stop=None, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk("mock"))
        yield ChatGenerationChunk(
            message=AIMessageChunk("ed", usage_metadata=USAGE), generation_info={"finish_reason": "stop"}
        )


def asking(llm, streamed=False):
    def node(state):
        return {"answer": "".join(chunk.text for chunk in llm.stream("hi")) if streamed else llm.invoke("hi").text}

    return line(node=node)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_client_that_was_expected_to_send_http_and_does_not_is_not_free(streamed):
    mocked = Model(Mocked(model="m", api_key="any"), price=LOCAL_PRICE, label="m")
    result = search(asking(StreamingLocal(), streamed), {"node": [mocked]})
    assert (answers(result, "node"), result.spent) == ({"m": "mocked"}, pytest.approx(LOCAL_CALL))


def test_a_swap_by_name_of_such_a_client_stops_the_search():
    with pytest.raises(rolecast.RolecastError, match="didn't take effect"):
        search(asking(Mocked(model="m", api_key="any")), {"node": [Model("other", price=LOCAL_PRICE)]})


@pytest.mark.parametrize("streamed", [False, True])
def test_a_call_and_its_request_count_once_against_the_limit_on_calls(provider, streamed):
    graph = asking(client("chat", provider), streamed)
    result = search(graph, {"node": candidates("gpt", "claude")}, limits=rolecast.Limits(calls=1))
    assert [(trial.status, len(trial.calls)) for trial in result.trials] == [("ok", 1)] * 2
    assert result.spent == pytest.approx(provider.billed)


def test_a_model_object_that_enters_a_role_below_its_own_is_not_chosen_again(provider):
    class Wrapper(Local):
        inner: object

        def _generate(self, messages, stop=None):
            with rolecast.role("node/inner"):
                return ChatResult(generations=[ChatGeneration(message=self.inner.invoke(messages))])

    wrapper = Model(Wrapper(inner=client("chat", provider)), price=LOCAL_PRICE)
    (trial,) = search(asking(Local()), {"node": [wrapper]}).trials
    assert (trial.status, [call.role for call in trial.calls], len(provider.ledger)) == ("ok", ["node"], 1)


def test_a_stream_that_its_client_objects_to_at_the_end_is_billed_in_full_and_not_cached(tmp_path):
    class Objecting(Local):
        def _stream(self, messages, stop=None, **kwargs):
            yield ChatGenerationChunk(message=AIMessageChunk("all", usage_metadata=USAGE, chunk_position="last"))
            raise ValueError("I can't parse that.")

    for study in "ab":
        model = Model(Objecting(), price=LOCAL_PRICE)
        result = search(asking(StreamingLocal(), streamed=True), {"node": [model]}, store=tmp_path, study=study)
        assert (result.trials[0].status, result.spent) == ("failed", pytest.approx(LOCAL_CALL))
