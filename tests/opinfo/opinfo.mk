.PHONY: test-opinfo

# PyTorch's own sample inputs, on every op that lightgrad has. Its database of them imports expecttest.
test-opinfo: build oracles $(VENV)/extra-test $(VENV)/opinfo-packages
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest -q -n auto --maxprocesses 4 tests/opinfo

$(VENV)/opinfo-packages: $(VENV)/created
	$(INSTALL) expecttest
	touch $@
