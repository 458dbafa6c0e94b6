#!/usr/bin/env bash
# Installs the committed tree into a clean environment outside the checkout, and trains with it.
#
#   check_install.sh wheel|sdist|git [PYTHON [REQUIREMENT...]]
#
# CC chooses the compiler, and a requirement such as numpy==2.0.0 pins a dependency. With CORE_TESTS=1 the
# tests of the compiled core then run against the installed package.
set -euo pipefail
source=$1 python=${2:-python3}
checkout=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$checkout" clone
"$python" -m venv tools
"$python" -m venv clean

expect_files() {
    local listing=$1 suffix
    for suffix in "${@:2}"; do
        grep -q "\.$suffix\b" <<<"$listing" || { echo "no .$suffix file in the $source" >&2; exit 1; }
    done
}

case $source in
wheel)
    tools/bin/pip install --quiet build
    tools/bin/python -m build --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
    target=$(echo dist/*.whl)
    expect_files "$(tools/bin/python -m zipfile --list "$target")" so pxd pyi cu h typed
    if [[ $(uname) == Linux ]]; then
        tools/bin/pip install --quiet auditwheel patchelf
        PATH=$work/tools/bin:$PATH auditwheel repair --wheel-dir repaired "$target"
        target=$(echo repaired/*.whl)
    fi
    ;;
sdist)
    tools/bin/pip install --quiet build
    tools/bin/python -m build --sdist --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
    target=$(echo dist/*.tar.gz)
    expect_files "$(tar tzf "$target")" pyx pxd pyi cu h c
    ;;
git) target=git+file://$work/clone ;;
*) echo "expected wheel, sdist or git, got $source" >&2; exit 2 ;;
esac

clean/bin/pip install --quiet "$target" "${@:3}"
clean/bin/lightgrad train --steps 5 --out run
test "$(wc -l <run/log.jsonl)" -ge 5
clean/bin/lightgrad run -c 'import importlib.metadata, torch.nn
assert torch.ones(3).cumsum(0)[2] == 3 and importlib.metadata.version("torch") == torch.__version__'
kilobytes=$(du -sk clean/lib/python*/site-packages/lightgrad | cut -f1)
echo "$(basename "$target"): $kilobytes KB installed"
test "$kilobytes" -le 12695  # 13 MB

if [[ ${CORE_TESTS:-} == 1 ]]; then
    clean/bin/pip install --quiet pytest hypothesis
    rm -r clone/lightgrad
    (cd clone && ../clean/bin/python -m pytest -q tests/core tests/ops/test_ops.py tests/autograd/test_{autograd,gradcheck}.py)
fi
