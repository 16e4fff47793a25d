PYTHON ?= python3
DEMO := runs/demo
CORPUS = $(DEMO)/corpus
ENCODER = openai/whisper-tiny
RUN = $(DEMO)
ARGS =
AUDIT = 1
AUDIT_ARGS =

BIN := .venv/bin
TURNPROBE := $(BIN)/turnprobe
FOLDERS := extract probes analysis recognizers pipelines

# Paths reach the shell as variables, so that spaces, quotes and $ in them stay text.
export TURNPROBE_CORPUS := $(if $(filter file,$(origin CORPUS)),$(CORPUS),$(value CORPUS))
export TURNPROBE_RUN := $(if $(filter file,$(origin RUN)),$(RUN),$(value RUN))
export TURNPROBE_ENCODER := $(value ENCODER)
unexport CORPUS RUN ENCODER
# The short window of `turnprobe demo`, so that both make the same cache.
DEMO_WINDOW := $(if $(filter-out file,$(origin CORPUS) $(origin ENCODER)),,--encoder-option window=6)

.PHONY: help install demo extract probe test test-oldest lint bench calibrate

help:
	@echo "make demo                                 a synthetic corpus, from audio to report"
	@echo "make extract CORPUS=… ENCODER=… RUN=…     cache every layer, fbank and prosody; audit unless AUDIT=0"
	@echo "make probe RUN=…                          probe and report; both take ARGS=…"
	@echo "make test, make bench, make calibrate"

install: .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

# pip compiles on one core, and the packages' own tests too. A few files are for other Pythons, and fail harmlessly.
define install
$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable "$(1)"
@$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib $(FOLDERS) || true
@touch .venv/.installed $@
endef

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(call install,.)

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(call install,.[$*])

# An independent answer for our Zipformer. It pins an older torch, so it stays out of the environment.
build/reference/zipformer: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target build/reference zipformer==0.1.3

demo: install
	@$(TURNPROBE) demo "$$TURNPROBE_RUN"

extract: install
	@if [ "$$TURNPROBE_CORPUS" = $(DEMO)/corpus ]; then $(TURNPROBE) demo $(DEMO) --corpus-only >/dev/null; fi
	@$(TURNPROBE) extract "$$TURNPROBE_CORPUS" "$$TURNPROBE_RUN" $${TURNPROBE_ENCODER:+--encoder "$$TURNPROBE_ENCODER"} \
		$(DEMO_WINDOW) $(ARGS)
	@$(if $(filter 0,$(AUDIT))$(filter asr --task=asr,$(ARGS)),true,$(TURNPROBE) audit "$$TURNPROBE_RUN" $(AUDIT_ARGS))

probe: install
	@$(TURNPROBE) probe "$$TURNPROBE_RUN" $(ARGS)

# ARGS=--random-order-seed=N shuffles the files, and the tests in each. xdist would sort the files by size again.
test: lint build/reference/zipformer
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-oldest: build/reference/zipformer
	$(PYTHON) -m venv build/oldest
	sed -n '/^dependencies/,/^]/s/^ *"\([^>[]*\)[^>]*>=\([^,"]*\).*/\1==\2/p' pyproject.toml > build/oldest/constraints.txt
	build/oldest/bin/pip install --quiet --constraint build/oldest/constraints.txt --editable ".[dev]"
	OMP_NUM_THREADS=1 build/oldest/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# mypy does not follow the package-dir mapping, so the folders are linked into one package for it.
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/typecheck/turnprobe
	@for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typecheck/turnprobe/$$folder; done
	MYPYPATH=build/typecheck $(BIN)/mypy -p turnprobe
	$(BIN)/lint-imports --no-logo

bench: .venv/.installed-bench build/reference/zipformer
	@$(BIN)/python -m benchmarks $(ARGS)

calibrate: install
	@$(BIN)/python -m benchmarks.calibration $(ARGS)
