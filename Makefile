PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
TEST_EXTRAS := atari,box2d,mujoco,minigrid,minatar,popgym,robotics,envpool,multiagent,ray,s3,search,report,video,dev
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-slow lint format speed

demo: $(VENV)/.core
	@out=runs/demo-$$(date +%Y%m%d-%H%M%S)-$$$$ && \
	$(BIN)/zoo train ppo CartPole-v1 --out $$out && $(BIN)/zoo eval $$out

test: lint
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

speed: $(VENV)/.dev $(VENV)/sbx/.done $(VENV)/rllib/.done
	$(PIP) --editable ".[peers]"
	$(BIN)/python benchmarks/speed.py --sbx $(VENV)/sbx/bin/python --rllib $(VENV)/rllib/bin/python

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

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[$(TEST_EXTRAS)]"
	@touch $@ $(VENV)/.core
