#!/usr/bin/env bash
# Runs `PYTHON ARGUMENTS...` on an emulated processor without AVX.
set -euo pipefail
emulated=(qemu-x86_64 -cpu Nehalem)

if [ -z "${OPENBLAS_CORETYPE:-}" ] || (ulimit -c 0; "${emulated[@]}" "$1" -c 'import numpy'; exit) 2>/dev/null; then
    exec "${emulated[@]}" "$@"
fi

echo "NOT EMULATED: OPENBLAS_CORETYPE=$OPENBLAS_CORETYPE keeps NumPy from starting without AVX."
echo "Checking instead that only the kernels for AVX2 and AVX-512 hold AVX instructions."
mapfile -t objects < <(find build/*/baseline build/*/module -name '*.o')
test "${#objects[@]}" -gt 0
listing=$(objdump --disassemble --no-show-raw-insn "${objects[@]}")
if grep --max-count 5 --perl-regexp '^\s+\w+:\tv[a-z]' <<<"$listing"; then
    exit 1
fi
echo "None in ${#objects[@]} objects."
