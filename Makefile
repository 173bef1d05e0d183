PYTHON ?= python3
VENV ?= .venv
HOSTS_PREFIX ?= $(CURDIR)/.hosts
HOSTS = @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0
# Their install scripts would run a host outside the rig. The last two need Node 22.19 or later.
LATER_HOSTS = opencode-ai@1.19.5 @github/copilot@1.0.102 @earendil-works/pi-coding-agent@1.10.0 @qwen-code/qwen-code@0.24.4
WINDOWS_PYTHON ?= .venv-windows/python.exe
PYTEST = $(VENV)/bin/python -m pytest -q
# One more than there are cores, since many tests wait for another process.
WORKERS ?= $(shell $(PYTHON) -c "import os; print((os.cpu_count() or 1) + 1)")

.PHONY: demo check test test-hosts test-windows test-extras test-browser test-package stress bench lint verify sums docs

demo:  ## the whole loop in a scratch home, with no host, key or network
	$(PYTHON) tests/demo.py

verify:  ## the assertions of VERIFY.md, with the standard library only
	$(PYTHON) memory.py verify

check: lint  ## lint, types, and the tests that need no scratch world: under a minute
	$(PYTEST) -n auto --quick

test: $(VENV)/ready  ## TESTS may name some
	$(PYTEST) -n $(WORKERS) $(TESTS)

test-hosts: $(VENV)/ready $(HOSTS_PREFIX)/ready  ## the real hosts, offline against a stub; Linux and Node 22
	HOSTS_PREFIX=$(HOSTS_PREFIX) $(PYTEST) -n $(WORKERS) -m hosts $(TESTS)

test-windows: $(VENV)/ready $(WINDOWS_PYTHON)  ## Windows' Python under Wine, and the hook lines in PowerShell
	tests/windows/under_wine.sh $(WINDOWS_PYTHON) tests/windows/on_windows.py
	$(PYTEST) -n $(WORKERS) -m windows tests/windows

test-extras: .venv-extras/ready  ## the real embedding model, blake3 and komi-learn
	.venv-extras/bin/python -m pytest -q -m extras

test-browser: $(VENV)/tools  ## the HTML pages in Chromium
	$(PYTEST) -m browser

test-package: $(VENV)/tools  ## the wheel, the sdist, skill validation and an MCP client
	$(PYTEST) -n $(WORKERS) -m package

stress: $(VENV)/ready  ## the fault and property tests, at length
	MEMORY_TEST_STRESS=1 $(PYTEST) -n $(WORKERS) tests/reliability
	$(VENV)/bin/python -m pip install -q atheris
	$(VENV)/bin/python tests/reliability/fuzz.py

bench: .venv-extras/ready  ## needs MEMORY_TEST_DATA; docs/benchmarks.md gives the method
	.venv-extras/bin/python tests/bench/run.py

lint: $(VENV)/tools
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy memory.py skills

sums:  ## renew SHA256SUMS after changing the pack
	cp SKILL.md skills/memory/SKILL.md
	$(PYTHON) -B -c "import memory; print(memory.pack_sums(), end='')" > SHA256SUMS

docs:  ## renew the reference pages that come from the help and the settings
	$(PYTHON) -B tests/reference.py

$(VENV)/ready: tests/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -q -r tests/requirements.txt
	touch $@

$(VENV)/tools: $(VENV)/ready tests/requirements-tools.txt
	$(VENV)/bin/python -m pip install -q -r tests/requirements-tools.txt
	touch $@

.venv-extras/ready: tests/requirements.txt tests/requirements-extras.txt
	$(PYTHON) -m venv .venv-extras
	.venv-extras/bin/python -m pip install -q -r tests/requirements.txt -r tests/requirements-extras.txt
	touch $@

$(HOSTS_PREFIX)/ready:
	npm install --no-audit --no-fund --prefix $(HOSTS_PREFIX) $(HOSTS)
	npm install --no-audit --no-fund --prefix $(HOSTS_PREFIX) --ignore-scripts $(LATER_HOSTS)
	cd $(HOSTS_PREFIX)/node_modules && ln -f opencode-linux-$$(node -p process.arch)/bin/opencode opencode-ai/bin/opencode.exe
	touch $@

.venv-windows/python.exe:
	micromamba create -q -y -p $(CURDIR)/.venv-windows --platform win-64 -c conda-forge python=3.12
