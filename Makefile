ifeq ($(OS),Windows_NT)
PYTHON ?= py
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
READY := .venv/.runs
READY_TO_TEST := .venv/.tests
SCRIPT_CHECKERS := node_modules/.package-lock.json

.PHONY: run test lint docs bench

run: $(READY)
	$(BIN)/python app.py $(ARGS)

test: $(READY_TO_TEST) $(SCRIPT_CHECKERS)
	npm test --silent
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY_TO_TEST) $(SCRIPT_CHECKERS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run lint --silent

# llama.cpp is built here, for this processor, which needs a C++ compiler and some minutes.
bench: $(READY_TO_TEST) build/peers
	$(BIN)/python -m pip install --no-binary llama-cpp-python llama-cpp-python==0.3.38 gguf
	$(BIN)/python benchmarks/speed.py $(ARGS)
	if [ "$$(uname -m)" = x86_64 ]; then $(MAKE) build/llama-avx2; fi
	$(BIN)/python benchmarks/int4.py
	$(BIN)/python benchmarks/speculation.py
	$(BIN)/python benchmarks/threads.py
	$(BIN)/python benchmarks/start.py
	$(BIN)/python benchmarks/page.py
	$(BIN)/python benchmarks/story_turn.py
	$(BIN)/python benchmarks/shards.py
	$(BIN)/python benchmarks/careless.py
	$(BIN)/python benchmarks/classroom.py
	$(BIN)/python benchmarks/replicas.py
	$(BIN)/python benchmarks/peers.py

build/peers: benchmarks/peers.txt | $(READY_TO_TEST)
	rm -rf $@
	$(BIN)/python -m pip install --no-deps --target $@ --requirement $<

# A second llama.cpp, held to AVX2. pip's cache would hand back the first.
build/llama-avx2: | $(READY_TO_TEST)
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DGGML_NATIVE=OFF -DGGML_AVX=ON -DGGML_AVX2=ON -DGGML_FMA=ON -DGGML_F16C=ON" \
		$(BIN)/python -m pip install --no-cache-dir --no-deps --no-binary llama-cpp-python --target $@ llama-cpp-python==0.3.38

docs: $(READY)
	$(BIN)/python -m playground.sampling.reference docs/knobs.md

$(SCRIPT_CHECKERS): package.json package-lock.json
	npm ci --no-audit --no-fund

$(READY): requirements.txt constraints.txt pyproject.toml
	test -f .venv/pyvenv.cfg || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

$(READY_TO_TEST): $(READY)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| $(BIN)/playwright install chromium || echo "No browser could be had, so its tests will be skipped."
	touch $@
