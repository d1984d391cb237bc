# Each target makes the venv that it needs, beside this file.
PYTHON ?= python3
MAXTEXT_PYTHON ?= python3.12
PYTEST_ARGS ?= --numprocesses auto --maxprocesses 4 --dist worksteal

DEV := .venv-dev/bin
# Outside a git checkout, ruff does not read .gitignore.
LINTED := --config 'extend-exclude = [".venv-*"]' .

.PHONY: demo test lint bench test-maxtext

demo: .venv-demo/ready
	.venv-demo/bin/rcclab demo

test: .venv-dev/ready
	PATH="$(CURDIR)/$(DEV):$$PATH" $(DEV)/pytest $(PYTEST_ARGS)

lint: .venv-dev/ready
	$(DEV)/ruff check $(LINTED)
	$(DEV)/ruff format --check $(LINTED)
	$(DEV)/mypy

bench: .venv-dev/ready
	@set -e; for script in $(wildcard benchmarks/*.py); do \
		echo "== $$script"; PATH="$(CURDIR)/$(DEV):$$PATH" $(DEV)/python $$script; \
	done

test-maxtext: .venv-dev/ready .venv-maxtext/ready
	RCCLAB_REQUIRE_ALL=1 $(DEV)/pytest --capture=no tests/acceptance/maxtext_on_cpu.py

.venv-demo/ready: EXTRAS := demo
.venv-dev/ready: EXTRAS := test,lint
.venv-demo/ready .venv-dev/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[$(EXTRAS)]'
	@touch $@

# MaxText has no extra for CPU. That for TPU serves, without the library that would go looking for one.
.venv-maxtext/ready:
	$(MAXTEXT_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'maxtext[tpu]==0.2.7'
	$(@D)/bin/pip uninstall --quiet --yes libtpu
	@touch $@
