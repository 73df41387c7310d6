# Each target installs what it needs into a virtual environment in this folder. ARGS goes to the demo or to pytest.

PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
DEV := .venv
DEMO := .venv-demo
FRAMEWORKS := .venv-frameworks
NODE_AGENT := examples/command
INSTALL := -m pip install --disable-pip-version-check --no-compile --quiet --constraint constraints.txt
TORCH := torch==2.13.0

# Packages are installed uncompiled, so without this every process that a test starts would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo demo-quick demo-tools test test-frameworks test-stacks lint docs

help:
	@echo "make demo        search a two-role graph on real local models; no key needed"
	@echo "make demo-quick  the same on simulated models, in seconds"
	@echo "make demo-tools  search an agent that calls tools, on real models under llama.cpp"
	@echo "make test        run the tests"
	@echo "make test-frameworks  test CrewAI, DSPy and the other rows of docs/frameworks/index.md"
	@echo "make test-stacks run the contract suites at the oldest supported versions, and on Python 3.13"
	@echo "make lint        check style, types, imports and size"
	@echo "make docs        build the manual into site/"

demo: $(DEMO)/.models
	@$(DEMO)/bin/python examples/demo/run.py $(ARGS)

demo-quick: $(DEMO)/.installed
	@$(DEMO)/bin/python examples/demo/run.py --simulated $(ARGS)

demo-tools: $(DEMO)/.tools
	@$(DEMO)/bin/python examples/tool_demo/run.py $(ARGS)

# Many tests wait on servers, so four workers beat two even on two cores.
test: $(DEV)/.installed $(NODE_AGENT)/node_modules/.installed
	$(DEV)/bin/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# Their pins conflict, so each folder of tests/frameworks has an environment of its own.
test-frameworks:
	@$(MAKE) --no-print-directory --keep-going --jobs 2 test-frameworks-openai2 test-frameworks-openai3 test-frameworks-langgraph_dev

test-frameworks-%: $(FRAMEWORKS)/uv/.installed
	@test -d $(FRAMEWORKS)/$* || $(PYTHON) -m venv --without-pip $(FRAMEWORKS)/$*
	UV_HTTP_TIMEOUT=180 $(FRAMEWORKS)/uv/bin/uv pip install --quiet --python $(FRAMEWORKS)/$*/bin/python --editable . \
		--requirement tests/frameworks/$*/requirements.txt --constraint tests/frameworks/$*/constraints.txt
	$(FRAMEWORKS)/$*/bin/python -m pytest --quiet --disable-warnings -p no:cacheprovider tests/frameworks/$* $(ARGS)

test-stacks: $(FRAMEWORKS)/uv/.installed
	$(FRAMEWORKS)/uv/bin/python tests/stacks/run.py $(ARGS)

$(FRAMEWORKS)/uv/.installed: | $(FRAMEWORKS)/uv/.created
	@$(@D)/bin/python $(INSTALL) uv
	@touch $@

lint: $(DEV)/.installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports
	$(DEV)/bin/python .ci/size.py

docs: $(DEV)/.installed
	$(DEV)/bin/mkdocs build --strict

$(DEV)/.created $(DEMO)/.created $(FRAMEWORKS)/uv/.created:
	@test -n "$(PYTHON)" || { echo "rolecast needs Python 3.11 or newer. Name one: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv $(@D)
	@touch $@

$(DEMO)/.installed: pyproject.toml constraints.txt | $(DEMO)/.created
	@echo "Installing rolecast and LangGraph into $(DEMO). This takes a minute or two, once."
	@$(DEMO)/bin/python $(INSTALL) --editable '.[langgraph]'
	@touch $@

$(DEMO)/.models: examples/demo/requirements.txt
$(DEMO)/.tools: examples/tool_demo/requirements.txt
$(DEMO)/.models $(DEMO)/.tools: | $(DEMO)/.installed
	@echo "Installing what runs the local models into $(DEMO)."
	@$(DEMO)/bin/python $(INSTALL) --requirement $<
	@touch $@

# On Linux, PyPI's torch brings several GB of CUDA. Take the CPU build from wherever pip is set to look, or else
# through uv, which knows where PyTorch publishes it.
$(DEV)/.torch: | $(DEV)/.created
ifeq ($(shell uname -s),Linux)
	@echo "Installing the CPU build of torch into $(DEV)."
	@$(DEV)/bin/python $(INSTALL) '$(TORCH)+cpu' 2>/dev/null || { $(DEV)/bin/python $(INSTALL) uv && \
		$(DEV)/bin/uv pip install --python $(DEV)/bin/python --torch-backend cpu '$(TORCH)'; }
endif
	@touch $@

$(DEV)/.installed: pyproject.toml constraints.txt | $(DEV)/.torch
	@echo "Installing rolecast, every extra and the test tools into $(DEV). This takes a few minutes, once."
	@$(DEV)/bin/python $(INSTALL) --editable '.[all,dev]'
	@touch $@

# Without Node.js, the one test that needs it is skipped.
$(NODE_AGENT)/node_modules/.installed: $(NODE_AGENT)/package.json
	@if command -v npm >/dev/null; then \
		cd $(NODE_AGENT) && npm install --no-audit --no-fund --ignore-scripts && touch node_modules/.installed; fi
