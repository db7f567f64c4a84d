# Each target works alone in a fresh clone. Both scripts install what they need under .workspace/.
WITH_PYTHON := tools/with_python.sh
WITH_ROS := tools/with_ros.sh

SOURCE ?= synthetic
VIDEO ?= demo.mp4
STACKS ?= oldest newest

.PHONY: demo quick test test-versions parameters lint format lock clean

demo:
	@$(WITH_ROS) demo "$(SOURCE)" --video "$(VIDEO)" $(if $(TRACKER),--tracker "$(TRACKER)")

quick:
	@$(WITH_PYTHON) python3 -m pytest -q -n auto -m "not slow" --ignore test/ros
	@$(MAKE) --no-print-directory lint

# The tests of the node race real clocks, so only two run at a time, each in its own DDS domain.
test:
ifdef TESTS
	@$(WITH_ROS) python3 -m pytest $(TESTS)
else
	@$(WITH_ROS) sh -ec 'python3 -m pytest -n auto -m "not ros"; python3 -m pytest -n 2 -m ros'
endif
	@$(MAKE) --no-print-directory lint

test-versions:
	@status=0; for stack in $(STACKS); do tools/test_versions.sh $$stack $(TESTS) || status=1; done; exit $$status

parameters:
	@$(WITH_PYTHON) python3 tools/document_parameters.py

lint:
	@$(WITH_PYTHON) sh -ec 'ruff check; ruff format --check; mypy; lint-imports; uv lock --check --quiet'

format:
	@$(WITH_PYTHON) sh -ec 'ruff check --fix-only; ruff format'

lock:
	@$(WITH_PYTHON) uv lock --upgrade

clean:
	rm -rf .workspace
