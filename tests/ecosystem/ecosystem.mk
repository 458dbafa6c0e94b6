.PHONY: test-ecosystem

ECOSYSTEM := build/ecosystem
SCENARIOS ?=

# Other people's libraries under `lightgrad run`, where there is no PyTorch, against their results under PyTorch.
test-ecosystem: build oracles $(ECOSYSTEM)/installed
	$(PYTHON) -m tests.ecosystem $(ECOSYSTEM) $(SCENARIOS)

$(ECOSYSTEM)/installed: tests/ecosystem/requirements.txt | build
	$(PYTHON) -m venv --clear --without-pip $(ECOSYSTEM)
	$(VENV)/bin/lightgrad run -m pip --python $(ECOSYSTEM) install --quiet --disable-pip-version-check \
		--no-compile --requirement $< numpy ml_dtypes
	touch $@
