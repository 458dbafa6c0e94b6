.PHONY: test-wheel

# Builds the sdist, and from it the wheel; audits that, installs it afresh and trains with it.
test-wheel:
	tests/packaging/check_install.sh wheel $(BASE_PYTHON)
