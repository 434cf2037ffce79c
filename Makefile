PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.13
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
TEST_EXTRAS := atari,box2d,mujoco,minigrid,minatar,popgym,robotics,envpool,multiagent,ray,s3,search,report,video,plot,datasets,mlflow,wandb,dev
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo docs test test-slow test-versions test-lowest test-newest lint format speed speed-compiled start-up

demo: $(VENV)/.core
	@out=runs/demo-$$(date +%Y%m%d-%H%M%S)-$$$$ && \
	$(BIN)/zoo train ppo CartPole-v1 --out $$out && $(BIN)/zoo eval $$out

docs: $(VENV)/.docs
	$(BIN)/python -m docs_site

test: lint
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev $(VENV)/.docs
	$(PYTEST) -m slow

# Each end of the ranges in pyproject.toml has an environment of its own. TESTS narrows what is run.
test-versions: test-lowest test-newest
test-lowest: CHOICE := --resolution lowest-direct
test-lowest: INTERPRETER := $(OLDEST_PYTHON)
test-newest: CHOICE := --upgrade
test-newest: INTERPRETER := $(NEWEST_PYTHON)
test-lowest test-newest: test-%: $(VENV)/uv/bin/uv
	$< venv --quiet --allow-existing --python $(INTERPRETER) $(VENV)/$*
	$< pip install --quiet --python $(VENV)/$* $(CHOICE) --editable ".[$(TEST_EXTRAS)]"
	$(VENV)/$*/bin/python -m pytest -m "not slow" $(TESTS)

$(VENV)/uv/bin/uv:
	$(PYTHON) -m venv $(VENV)/uv
	$(VENV)/uv/bin/python -m pip install --quiet uv

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

speed: speed-compiled $(VENV)/sbx/.done $(VENV)/rllib/.done
	$(BIN)/python benchmarks/speed.py --sbx $(VENV)/sbx/bin/python --rllib $(VENV)/rllib/bin/python

speed-compiled: $(VENV)/.dev $(VENV)/rejax/.done
	$(PIP) --editable ".[peers]"
	$(BIN)/python benchmarks/speed_compiled.py --rejax $(VENV)/rejax/bin/python

start-up: $(VENV)/.core
	$(BIN)/python benchmarks/start_up.py

# Rejax 0.1.3 needs gymnax 0.0.9, though it allows later versions.
$(VENV)/rejax/.done:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet jax==0.10.2 flax==0.12.8 optax==0.2.9 distrax==0.1.9 gymnasium matplotlib seaborn
	$(@D)/bin/python -m pip install --quiet --no-deps rejax==0.1.3 gymnax==0.0.9
	@touch $@

# Each peer has an environment of its own, since RLlib pins an older Gymnasium.
$(VENV)/sbx/.done: PEER := sbx-rl==0.28.0
$(VENV)/rllib/.done: PEER := "ray[rllib]==2.61.0"
$(VENV)/%/.done:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $$(grep '^torch==' constraints.txt) $(PEER) "gymnasium[mujoco]" box2d pygame-ce
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

$(VENV)/.docs: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[docs]"
	@touch $@ $(VENV)/.core

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[$(TEST_EXTRAS)]"
	@touch $@ $(VENV)/.core
