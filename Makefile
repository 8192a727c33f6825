SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
TARGET := $(or $(CARGO_TARGET_DIR),target)
ARCH ?= $(shell dpkg --print-architecture)
REPOSITORY ?= $(TARGET)/repository

# Replaces the agent of a release build with a smaller one; see the profile in Cargo.toml.
define shrink-agent
cargo build --profile agent --package drover-agent --locked
install $(TARGET)/agent/drover-agent $(TARGET)/release/drover-agent
endef

.PHONY: build packages repository test test-harms test-installs test-machines test-manual test-recovery test-vm lint demo demo-down bench bench-fleet

build:
	tests/install-tools build
	cargo build --release --locked
	$(shrink-agent)

packages:
	tests/install-tools build packages $(ARCH)
	packaging/build --arch $(ARCH)

repository:
	tests/install-tools repository
	packaging/repository '$(KEY)' $(TARGET)/packages '$(REPOSITORY)'

lint:
	tests/install-tools build test
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- --deny warnings
	cargo clippy --workspace --test installs --test lab --test lifecycle --test machines --test manual --test recovery --test vm --locked -- --deny warnings
	grep --recursive --files-with-matches --exclude-dir=target --exclude-dir=.git '^#!/usr/bin/env bash' . | \
		xargs shellcheck --external-sources --source-path=SCRIPTDIR --check-sourced
	shellcheck packaging/deb/*/p* agent/src/sys/*.sh agent/src/parts/control_plane/vip/announce.sh
	npx --yes @biomejs/biome@2.6.11 lint --error-on-warnings cli/src/ui/assets
	npx --yes --package typescript@5.9.3 tsc --allowJs --checkJs --noEmit --strict --target es2022 --module es2022 cli/src/ui/assets/live.js

test: lint
	tests/run

test-harms:
	tests/install-tools build lab
	cargo build --workspace --bins --tests --locked
	cargo test --workspace --locked --test lab \
		--config 'target."cfg(unix)".runner = "$(SUDO) env DROVER_HARMS=all $(CURDIR)/tests/run-in-lab"' -- --test-threads 1 --nocapture harms::

# cargo installs what is committed.
test-installs:
	tests/install-tools build lab packages arm64
	packaging/build --arch arm64
	cargo install --locked --force --git file://$(CURDIR) --root $(TARGET)/installed --target-dir $(TARGET)/installing drover drover-agent
	cargo build --workspace --bins --tests --locked
	cargo test --workspace --locked --test installs \
		--config 'target."cfg(unix)".runner = "$(SUDO) $(CURDIR)/tests/run-in-lab"' -- --test-threads 1

test-machines:
	tests/install-tools build machines
	$(SUDO) tests/lab/lab clouds
	cargo build --workspace --bins --tests --locked
	cargo test --workspace --locked --test machines \
		--config 'target."cfg(unix)".runner = "$(SUDO) $(CURDIR)/tests/run-in-lab"' -- --test-threads 1

test-manual:
	tests/install-tools build lab test
	cargo build --workspace --bins --tests --locked
	cargo test --workspace --locked --test manual \
		--config 'target."cfg(unix)".runner = "$(SUDO) $(CURDIR)/tests/run-in-lab"' -- --test-threads 1

# Each needs a blank lab of its own. The agent is the one that ships, since a debug build is too slow for a large snapshot.
test-recovery:
	tests/install-tools build lab test
	$(SUDO) env KUBERNETES_VERSION=1.32.3 tests/lab/lab build
	cargo build --workspace --bins --tests --locked
	cargo build --profile agent --package drover-agent --locked
	install $(TARGET)/debug/drover $(TARGET)/debug/drover-manuals $(TARGET)/agent
	for name in adoption:: buckets:: disasters:: etcd_nodes:: external_etcd::; do cargo test --workspace --locked --test recovery \
		--config 'target."cfg(unix)".runner = "$(SUDO) env DROVER_AGENT=$(abspath $(TARGET))/agent/drover-agent $(CURDIR)/tests/run-in-lab --blank"' \
		-- --nocapture $$name || exit; done

# Only the tests run as root and in the machine's network; the build does not.
test-vm: packages
	$(MAKE) packages ARCH=arm64
	tests/install-tools build vm
	cargo build --workspace --locked
	cargo test --workspace --locked --test vm \
		--config 'target."cfg(unix)".runner = "$(SUDO) env DROVER_VM=test $(CURDIR)/tests/lab/vm run"' -- --test-threads 1

demo:
	tests/install-tools build lab
	cargo build --locked
	$(SUDO) examples/demo $(TARGET)/debug

demo-down:
	$(SUDO) env DROVER_LAB=demo tests/lab/lab down

bench:
	tests/install-tools build lab bench
	cargo build --release --workspace --locked
	$(shrink-agent)
	$(TARGET)/release/bench-import
	$(TARGET)/release/bench-dashboard
	$(SUDO) env DROVER_LAB=bench tests/run-in-lab $(TARGET)/release/bench-rollout
	$(SUDO) env DROVER_LAB=bench tests/run-in-lab $(TARGET)/release/bench-disks
	$(SUDO) env DROVER_LAB=bench $(TARGET)/release/bench-create
	$(SUDO) env DROVER_LAB=bench tests/run-in-lab $(TARGET)/release/bench-pool

bench-fleet:
	tests/install-tools build lab
	cargo build --release --workspace --locked
	$(shrink-agent)
	$(TARGET)/release/bench-fleet loopback $(TARGET)/bench/fleet.json
	$(SUDO) env DROVER_LAB=bench tests/run-in-lab $(TARGET)/release/bench-fleet lab $(TARGET)/bench/fleet.json
	$(SUDO) env DROVER_LAB=bench tests/run-in-lab $(TARGET)/release/bench-fleet pods $(TARGET)/bench/fleet.json
