# A wrapper around CMake; docs/contributing.md describes the targets.

PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
comma := ,
BUILD ?= build$(if $(SANITIZE),-$(firstword $(subst $(comma), ,$(SANITIZE))))
FILES ?= $(shell find api bench examples src tests -name '*.[ch]' 2>/dev/null)
WINDOWS_ONLY := src/bindings/abi/msmpi/% %_windows.c tests/windows/%

# ThreadSanitizer runs only the tests that are marked as threaded.
THREADED := $(filter thread,$(SANITIZE))
TESTS := tests$(if $(AREA),-$(subst /,-,$(AREA)),$(if $(THREADED),-threaded))

# Where tools/setup.sh puts what it takes from conda-forge.
export TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tutti
export PATH := $(PATH):$(TOOLS)/ruff/bin

# Relative paths let every checkout share the compiler's cache.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

.PHONY: all demo install test test-aarch64 test-clang test-networks test-pip test-unprivileged test-windows windows package lint format reference cluster clean

all: $(BUILD)/build.ninja
	cmake --build $(BUILD) -j$(JOBS)

$(BUILD)/build.ninja:
	@tools/setup.sh build
	cmake -S . -B $(BUILD) -G Ninja -DSANITIZE=$(SANITIZE) $(if $(SANITIZE),-DWERROR=ON)

demo: all
	$(BUILD)/bin/mpicc -O2 examples/poisson.c -o $(BUILD)/poisson -lm
	$(BUILD)/bin/mpiexec -n 4 $(BUILD)/poisson

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

test: $(BUILD)/build.ninja
	@tools/setup.sh test
	@if grep -q '^FORTRAN_COMPILER.*NOTFOUND' $(BUILD)/CMakeCache.txt; then cmake -B $(BUILD); fi
	cmake --build $(BUILD) -j$(JOBS) --target $(TESTS)
	ctest --test-dir $(BUILD) -j$(JOBS) --output-on-failure -R '^$(AREA)' $(if $(THREADED),-L threaded)

test-networks: $(BUILD)/build.ninja
	@tools/setup.sh networks
	cmake --build $(BUILD) -j$(JOBS) --target tests
	tools/test-networks.sh $(BUILD) -j$(JOBS) -R '^$(AREA)'

test-clang:
	@tools/setup.sh test
	cmake -S . -B build-clang -G Ninja -DCMAKE_C_COMPILER=clang
	$(MAKE) test BUILD=build-clang

test-unprivileged:
	@tools/setup.sh test
	tools/test-unprivileged.sh JOBS=$(JOBS) AREA=$(AREA)

build-aarch64/build.ninja:
	@tools/setup.sh aarch64
	cmake -S . -B $(@D) -G Ninja --toolchain cmake/aarch64-toolchain.cmake

# A test's own children would start without the emulator, and the LD_AUDIT library would load into it.
# UCX and libfabric are not installed for Arm.
test-aarch64: build-aarch64/build.ninja
	cmake --build build-aarch64 -j$(JOBS) --target $(TESTS)
	TUTTI_SWAP=0 ctest --test-dir build-aarch64 -j$(JOBS) --output-on-failure -R '^$(AREA)' \
	    -E '^dpm|,children|NETWORK=(ucx|libfabric)'

build-windows/build.ninja:
	@tools/setup.sh windows
	cmake -S . -B $(@D) -G Ninja --toolchain cmake/windows-toolchain.cmake

windows: build-windows/build.ninja
	cmake --build build-windows -j$(JOBS)
	$(if $(filter-out file,$(origin PREFIX)),cmake --install build-windows --strip --prefix "$(PREFIX)")

test-windows: build-windows/build.ninja
	@tools/setup.sh wine
	cmake --build build-windows -j$(JOBS) --target all $(if $(QUICK),tests-quick,$(TESTS))
	tools/wine.sh build-windows ctest --test-dir build-windows -j$(JOBS) --output-on-failure \
	    -R '^$(AREA)' $(if $(QUICK),-L quick)

package: all
	python3 -B tools/package.py $(BUILD) $(BUILD)/packages
	if [ -d build-windows ]; then cmake --build build-windows -j$(JOBS) && \
	    python3 -B tools/package.py build-windows $(BUILD)/packages; fi

# Builds the last commit once more, as pip does for a git URL.
test-pip:
	TEST_PREFIX=$(BUILD) python3 -B tests/bindings/abi/packages.py git

TIDY = xargs -rn4 -P$(JOBS) clang-tidy --quiet --extra-arg=-fno-caret-diagnostics \
    --extra-arg=-Wno-ignored-optimization-argument --extra-arg=-Wno-unknown-warning-option

lint: $(BUILD)/build.ninja build-windows/build.ninja
	@tools/setup.sh lint
	@clang-format --dry-run --Werror $(FILES)
	ruff check -q && ruff format -q --diff
	mypy --strict api bench tools
	cmake -B $(BUILD) -DWERROR=ON --log-level=WARNING
	cmake --build $(BUILD) -j$(JOBS) --target all tests
	python3 tools/check_layers.py src $(BUILD)
	@printf '%s\n' $(filter-out $(WINDOWS_ONLY),$(filter %.c,$(FILES))) | $(TIDY) -p $(BUILD)
	cmake -B build-windows -DWERROR=ON --log-level=WARNING
	cmake --build build-windows -j$(JOBS) --target all tests-quick
	@printf '%s\n' $(filter $(WINDOWS_ONLY),$(filter %.c,$(FILES))) | $(TIDY) -p build-windows \
	    --extra-arg=-Wno-unused-command-line-argument --extra-arg=-Wno-ignored-attributes

format:
	@tools/setup.sh lint
	@clang-format -i $(FILES)
	ruff format -q

reference cluster:
	@tools/setup.sh $@

clean:
	rm -rf build build-*
