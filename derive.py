"""Writes the files that repeat a list for a tool that cannot read it where it is. setup.py runs this.

codes.pxd gives Cython the names in codes.h. _declared.pyi tells type checkers and editors which functions and
methods the declarations in the source create when they run. _catalogue.py tells the package where they are.
"""

import ast
import builtins
import copy
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

PACKAGE = Path("lightgrad")
NOTICE = "# Written by derive.py at each build.\n"
ENUMS = {
    "DTYPE": "DType",
    "UNARY": "UnaryOp",
    "BINARY": "BinaryOp",
    "TERNARY": "TernaryOp",
    "REDUCE": "ReduceOp",
    "LOSS": "LossOp",
}


def cython_codes() -> Iterator[str]:
    header = (PACKAGE / "_core/kernels/codes.h").read_text(encoding="utf-8")
    yield 'cdef extern from "kernels/codes.h" nogil:'
    for kind, enum in ENUMS.items():
        lists = re.findall(rf"#define LG_(?:COMPLEX_)?{kind}(?:S|_OPS)\(X\)((?:.*\\\n)*.*)", header)
        codes = re.findall(r"X\((\w+),", "".join(lists))
        yield f'    ctypedef enum {enum} "lg_{kind.lower()}{"" if kind == "DTYPE" else "_op"}":'
        yield from (f'        {code} "LG_{code}"' for code in (*codes, f"{kind}_COUNT"))
        yield f"    const char* {kind}_NAMES '\"{' '.join(codes).lower()}\"'  # no-cython-lint"


class Module:
    """The top level of a source file or a stub."""

    def __init__(self, path: Path) -> None:
        self.name = ".".join(path.with_suffix("").parts)
        self.body = ast.parse(path.read_text(encoding="utf-8")).body
        self.origins = {
            alias.asname or alias.name: (str(node.module), alias.name)
            for node in self.body
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }

    def definitions(self, name: str) -> list[ast.FunctionDef]:
        found = [node for node in self.body if isinstance(node, ast.FunctionDef) and node.name == name]
        return [node for node in found if "overload" in map(ast.unparse, node.decorator_list)] or found

    def imports_for(self, definition: ast.FunctionDef) -> Iterator[str]:
        annotations = [node.annotation for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
        for annotation in filter(None, [*annotations, definition.returns]):
            for node in ast.walk(annotation):
                if isinstance(node, ast.Name) and not hasattr(builtins, node.id):
                    module, name = self.origins.get(node.id, (self.name, node.id))
                    yield f"from {module} import {name}" + (f" as {node.id}" if name != node.id else "")


def declarations(module: Module) -> Iterator[tuple[str, dict[str, Any], Module, list[ast.FunctionDef]]]:
    """The declarer, its options, and where and how the function is defined, for each `op` or `method`."""
    for node in module.body:
        if isinstance(node, ast.FunctionDef):
            name, uses = node.name, node.decorator_list
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            name, uses = ast.unparse(node.targets[0]), [node.value]
        else:
            continue
        for use in uses:
            call = use if isinstance(use, ast.Call) else ast.Call(use, [], [])
            if (declarer := ast.unparse(call.func)) in ("op", "method"):
                options = {str(key.arg): ast.literal_eval(key.value) for key in call.keywords}
                function = call.args[0] if call.args else ast.Name(name)
                yield declarer, {"name": name} | options, *definitions_of(function, module)


def definitions_of(function: ast.expr, module: Module) -> tuple[Module, list[ast.FunctionDef]]:
    if isinstance(function, ast.Name):
        return module, module.definitions(function.id)
    if isinstance(function, ast.Attribute):  # of a compiled module
        package, name = module.origins[ast.unparse(function.value)]
        stub = Module(Path(*package.split("."), f"{name}.pyi"))
        return stub, stub.definitions(function.attr)
    # Made by a factory: a unary kernel, or else an operator.
    operand = "" if "unary" in ast.unparse(function) else ", other: Operand"
    (model,) = ast.parse(f"def model(input: Tensor{operand}) -> Tensor: ...").body
    return Module(PACKAGE / "tensor.py"), [model]


def signature(definition: ast.FunctionDef, name: str, as_method: bool) -> str:
    arguments = copy.deepcopy(definition.args)
    arguments.defaults = [ast.Constant(...) for _ in arguments.defaults]
    arguments.kw_defaults = [default and ast.Constant(...) for default in arguments.kw_defaults]
    if as_method:
        (arguments.posonlyargs or arguments.args)[0] = ast.arg("self")
    overload = "@overload\n" * ("overload" in map(ast.unparse, definition.decorator_list))
    returns = ast.unparse(definition.returns or ast.Name("Any"))
    body = repr(ast.get_docstring(definition) or "")
    text = f"{overload}def {name}({ast.unparse(arguments)}) -> {returns}:\n    {body}"
    return textwrap.indent(text, "    " * as_method)


class Declared(NamedTuple):
    name: str
    is_method: bool
    declared_in: str
    home: Module
    definitions: list[ast.FunctionDef]


def declared() -> Iterator[Declared]:
    for path in sorted(PACKAGE.rglob("*.py")):
        if "lightgrad._declaring import" not in path.read_text(encoding="utf-8"):
            continue
        module = Module(path)
        for declarer, options, *definition in declarations(module):
            for name in (options["name"], *options.get("aliases", ())):
                if declarer == "op":
                    yield Declared(name, False, module.name, *definition)
                for suffix in [""] * options.get("method", True) + ["_"] * options.get("in_place", False):
                    yield Declared(name + suffix, True, module.name, *definition)


def stub(names: list[Declared]) -> Iterator[str]:
    imports = {line for one in names for found in one.definitions for line in one.home.imports_for(found)}
    yield from sorted({"from typing import overload", *imports})
    for is_method in (False, True):
        yield "class _Methods:" * is_method
        for one in names:
            if one.is_method == is_method:
                yield from (signature(found, one.name, is_method) for found in one.definitions)


def catalogue(names: list[Declared]) -> Iterator[str]:
    for table, is_method in (("FUNCTIONS", False), ("METHODS", True)):
        yield f"{table} = { ({one.name: one.declared_in for one in names if one.is_method == is_method}) }"


def write_if_changed(path: Path, lines: Iterator[str]) -> None:
    text = NOTICE + "\n".join(lines) + "\n"
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_if_changed(PACKAGE / "_core/kernels/codes.pxd", cython_codes())
    names = list(declared())
    write_if_changed(PACKAGE / "_declared.pyi", stub(names))
    write_if_changed(PACKAGE / "_catalogue.py", catalogue(names))
