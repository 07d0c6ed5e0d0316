# Each target makes its own environment under build/. PYTHON chooses the interpreter, and ARGS
# goes to the target's main command.
export PYTHON ?= python3
# Without its bytecode, an emulated Python spends most of a short run compiling its library.
unexport PYTHONPATH PYTHONDONTWRITEBYTECODE

project = scripts/environment.sh $(1) --project && build/env/$(1)/bin/python
pytest = $(call project,$(1)) -m pytest -q $(ARGS)
one_thread = export OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 &&

.PHONY: $(shell sed -n 's/^\([a-z0-9-]*\):.*\#\#.*/\1/p' Makefile)

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 22

demo: ## Call each family of kernels through a server; IMAGE=photo.jpg resizes a photograph
	@$(call project,demo) -m neonrpc demo $${IMAGE:+"$$IMAGE"}

test: ## Test the kernels and the service
	@$(call pytest,test) --numprocesses 2

test-peers: ## Compare with ONNX, PyTorch, OpenCV and Pillow; run the examples and the docs' code
	@$(one_thread) $(call pytest,peers) --numprocesses 2 tests/peers

test-release: ## Test earlier releases' clients, reports and certificates against this server
	@scripts/release.sh client
	@$(call pytest,test) tests/release --ignore tests/release/test_released_server.py

test-released-server: ## Build earlier releases' servers, and test this client against them
	@scripts/release.sh server
	@$(call pytest,test) tests/release/test_released_server.py

test-tools: ## Test with grpcurl, OpenSSH, slow links and outages
	@scripts/require.sh grpcurl:grpcurl ssh:openssh-client sshd:openssh-server
	@$(call pytest,test) tests/tools

test-install: ## Install from a wheel, an sdist and git, and the thin client
	@scripts/require.sh git:git
	@$(call pytest,test) tests/install

test-arm64: ## Cross-build the wheel and test it under QEMU
	@scripts/require.sh grpcurl:grpcurl
	@scripts/arm64_setup.sh release
	@scripts/arm64_kernel_tests.sh
	@$(call pytest,test) tests/arm64

test-old-compiler: ## Build NEON with GCC 9, and test its kernels under QEMU
	@scripts/old_compiler.sh
	@ARM64_BUILD=gcc9 scripts/arm64_kernel_tests.sh $(ARGS)

test-deploy: ## Test the image, deploy/, the live page and load balancing
	@scripts/require.sh buildah:buildah mmdebstrap:mmdebstrap qemu-aarch64-static:qemu-user-static \
	  prometheus:prometheus nginx:nginx-light chromium:chromium chromedriver:chromium-driver \
	  sshd:openssh-server systemd-analyze:systemd docker-compose:docker-compose
	@$(call pytest,deploy) --numprocesses 2 --dist loadfile tests/deploy

sanitize: ## Run the kernels under ASan and UBSan, here and on NEON, and the pool under TSan
	@scripts/sanitize.sh

fuzz: ## Fuzz the readers of requests, saved models and expressions for DURATION seconds
	@scripts/fuzz.sh $(or $(DURATION),60)

soak: ## Overload a server and break its clients for DURATION seconds
	@$(call project,test) benchmarks/soak.py $(or $(DURATION),60)

accuracy: ## Sweep every float32 through each function
	@$(one_thread) $(call project,test) scripts/accuracy.py $(ARGS)

bench: ## Race the kernels and the transport against their peers
	@scripts/bench_models.sh
	@scripts/environment.sh peers --project
	@$(one_thread) for part in kernels precision compiling transport serving; do \
	  build/env/peers/bin/python benchmarks/$$part.py $(ARGS) || status=1; done; exit $${status:-0}

bench-arm64: ## Count and model the NEON build's instructions beside its peers'
	@scripts/require.sh llvm-mca-19:llvm-19 cc:gcc
	@scripts/arm64_setup.sh release
	@$(if $(findstring --alone,$(ARGS)),,scripts/arm64_peers.sh && scripts/bench_models.sh)
	@$(call project,$(if $(findstring --alone,$(ARGS)),test,peers)) benchmarks/arm64.py $(ARGS)

lint: ## Run ruff, mypy, import-linter and clang-format, and check the generated code
	@scripts/lint.sh

proto: ## Regenerate the protobuf module
	@scripts/generate_proto.sh

deploy: ## Build the image and start it on HOST=pi@board, serving MODELS=folder; see docs/deployment.md
	@deploy/deploy.sh

clean: ## Remove build/
	rm -rf build
