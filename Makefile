PYTHON ?= python3
VENV ?= .venv
DATA ?= multi30k
WORK ?= .attnflow/benchmarks
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt

.PHONY: install demo cluster benchmark weights test test-slow lint types

# Everything: the extras, and the tools for tests, lint and types.
install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/.torch
	@echo "Installing attnflow with all its extras and the test tools, which takes some minutes."
	$(INSTALL) --quiet --editable '.[dev]'
	touch $(VENV)/.installed-base $@

# attnflow alone, with pip's progress in view.
$(VENV)/.installed-base: pyproject.toml constraints.txt | $(VENV)/.torch
	@echo "Installing attnflow. For PyTorch's far smaller CPU build, see TORCH_INDEX in the README."
	$(INSTALL) --editable .
	touch $@

# TORCH_INDEX is the address of another build of PyTorch, which then comes first.
$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(if $(TORCH_INDEX),$(INSTALL) --no-deps --index-url "$(TORCH_INDEX)" torch)
	touch $@

demo: $(VENV)/.installed-base
	$(BIN)/attnflow run demo

cluster: install
	$(BIN)/python -m attnflow.infra.deploy.small_cluster

# DATA is a folder with Multi30k's files; see docs/performance.md.
benchmark: install
	$(BIN)/python benchmarks/run.py $(ROWS) --data "$(DATA)" --work "$(WORK)"

# The slow tests on public checkpoints skip without these (3 GB).
weights: install
	for name in distilbert/distilgpt2 google-bert/bert-base-uncased google-t5/t5-small \
		google/flan-t5-small facebook/bart-large-cnn HuggingFaceTB/SmolLM2-135M-Instruct; do \
		$(BIN)/hf download --quiet $$name --include '*config.json' --include model.safetensors \
			--include tokenizer.json --include '*.model' --include '*.txt' || exit; \
	done

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: install
	$(BIN)/pytest -m slow
	$(BIN)/python tests/fault_campaign.py --in-a-trial 5

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy names a package after its folder, and a checkout can have any name.
types: install
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && ln -s "$(CURDIR)" "$$folder/attnflow" && \
	cd "$$folder" && $(BIN)/mypy --strict --config-file "$(CURDIR)/pyproject.toml" \
		--cache-dir "$(CURDIR)/.mypy_cache" -p attnflow
