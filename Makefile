PYTHON ?= python3
# With micromamba the environment has gensim. `make MICROMAMBA= setup` does without both.
MICROMAMBA ?= $(shell command -v micromamba)
BIN := .venv/bin
READY := .venv/.ready
SAMPLES := .samples/skimage/data
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
# uv compiles no bytecode, so without a cache every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo starter student encoders test lint constraints

setup: $(READY) $(SAMPLES)

$(READY): pyproject.toml constraints.txt environment.yml
	rm -rf .venv
ifeq ($(MICROMAMBA),)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
else
	"$(MICROMAMBA)" create --quiet --yes --prefix "$(CURDIR)/.venv" --file environment.yml
endif
	$(INSTALL) --constraint constraints.txt --editable ".[all,dev]"
	touch $@

# Only scikit-image's sample photos are used. It has no wheel for 3.15, so that of 3.14 is unpacked.
$(SAMPLES): | $(READY)
	$(INSTALL) --target .samples --no-deps --python-version 3.14 scikit-image==0.26.0

demo: setup
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)") $(if $(PHOTOS),--photos "$(PHOTOS)")

starter: $(READY)
	$(BIN)/python -m topcap_training.starter "$(DATA)" build/starter

student: $(READY)
	$(BIN)/python -m topcap_training.encoder_distillation $(PHOTOS)

encoders: $(READY)
	$(BIN)/python -m topcap_training.encoder_templates "$(DATA)"

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(PYTEST_OPTIONS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints:
	$(BIN)/uv pip compile pyproject.toml --quiet --extra all --extra dev --universal --upgrade \
		--python-version 3.14 --no-annotate --custom-compile-command "make constraints" \
		--output-file constraints.txt
