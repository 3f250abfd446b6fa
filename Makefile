# Each target sets up .venv by itself. `make demo PYTHON=python3.12` picks the interpreter.
PYTHON ?= python3
READY := .venv/.ready
PYTEST := .venv/bin/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

.PHONY: demo same-bits test test-all test-oldest lint stub setup

demo: $(READY)
	@.venv/bin/python main.py --recipe=demo

SAME_BITS := .venv/bin/python main.py --recipe=demo --task=classify --validation_split=none --max_iters=60 \
	--warmup_steps=6 --report_interval=30 --deterministic --micro_batch_size=8

same-bits: $(READY)
	@runs=$$(mktemp -d) && trap 'rm -r "$$runs"' EXIT && \
	$(SAME_BITS) --logdir=$$runs/still && \
	$(SAME_BITS) --logdir=$$runs/moved --num_devices=4 --stop_at=30 && \
	$(SAME_BITS) --logdir=$$runs/moved --num_devices=2 && \
	echo && cd $$runs && grep -o '"state_digest[^}]*' still/metrics.jsonl moved/metrics.jsonl

test: $(READY)
	$(PYTEST) -m "not slow"

test-all: $(READY)
	$(PYTEST) $(PYTEST_FLAGS)

# The readers of users' files, with the lowest release of each library that setup.cfg admits.
test-oldest: $(READY)
	oldest=$$(mktemp -d) && trap 'rm -r "$$oldest"' EXIT && \
	sed -n '/^install_requires/,/^\[/s/^ *\([a-z0-9-]*\)>=\([0-9.]*\)$$/\1==\2/p' setup.cfg | \
		xargs .venv/bin/python -m pip install --quiet --no-deps --target "$$oldest" && \
	PYTHONPATH="$$oldest" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PYTEST) -p xdist -m "not slow" \
		tests/base tests/datasets/images tests/datasets/sources tests/auditing

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	links=$$(mktemp -d) && trap 'rm -r "$$links"' EXIT && ln -s "$$PWD" "$$links/evenstep" && cd "$$links" && \
		evenstep/.venv/bin/mypy --config-file=evenstep/setup.cfg --cache-dir=evenstep/.mypy_cache

stub: $(READY)
	.venv/bin/python -c 'import evenstep_api, evenstep.api.keywords as k; print(k.stub(), end="")' > evenstep_api/commands.pyi

setup: $(READY)

$(READY): setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info[:2] <= (3, 13) or sys.exit("evenstep needs Python 3.11 to 3.13, not " + sys.version.split()[0] + ". Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and the other dependencies into .venv (a few minutes, once)"
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,onnx]'
	@touch $@
