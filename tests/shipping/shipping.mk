.PHONY: test-shipping

LLAMA_CPP := $(abspath build/llama.cpp)

# From records to a model that answers in `lightgrad chat`, in peft and in llama.cpp. The last is skipped
# unless llama.cpp is on the PATH, or micromamba is, to install it.
test-shipping: build oracles $(VENV)/extra-test $(if $(shell command -v micromamba),$(LLAMA_CPP)/bin/llama-completion)
	PATH=$$PATH:$(LLAMA_CPP)/bin $(PYTHON) -m pytest -q -rs tests/shipping

$(LLAMA_CPP)/bin/llama-completion:
	micromamba create --quiet --yes --prefix $(LLAMA_CPP) --channel conda-forge 'llama.cpp=*=cpu*'
