.PHONY: test-shipping

LLAMA_CPP := $(abspath build/llama.cpp)
MICROMAMBA := $(shell command -v micromamba 2>/dev/null)

# From records to a model that answers in `lightgrad chat`, in peft and in llama.cpp. The last is skipped
# unless llama.cpp is on the PATH, or micromamba is, to install it.
test-shipping: build oracles $(VENV)/extra-test $(if $(MICROMAMBA),$(LLAMA_CPP)/bin/llama-completion)
	PATH=$$PATH:$(LLAMA_CPP)/bin $(PYTHON) -m pytest -q -rs tests/shipping

$(LLAMA_CPP)/bin/llama-completion:
	micromamba create --quiet --yes --prefix $(LLAMA_CPP) --channel conda-forge 'llama.cpp=*=cpu*'
