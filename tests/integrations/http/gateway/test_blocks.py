from integrations.http.gateway.helpers import program, search


def test_a_program_that_exits_with_an_error_blocks_its_input(provider):
    provider.script = lambda request: "BLOCK" if "forbidden" in request.prompt and request.model != "small" else "PASS"
    command = program('sys.exit(1) if ask("large", sys.stdin.read()) == "BLOCK" else print("Done.")')
    models = {"large": ["openai:small", "openai:other"]}
    result = search(command, dataset=["forbidden", "ordinary"], models=models, score="exact")
    assert {combo.combo["large"]: combo.score for combo in result.combos} == {"openai:small": 0.5, "openai:other": 1}
