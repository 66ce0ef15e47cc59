"""The contracts of `lint-imports`. They also count the dependencies that are no import statements of Python's."""

import ast
import fnmatch
import graphlib
import importlib.util
import re
from pathlib import Path

from importlinter import Contract, ContractCheck, output
from importlinter.contracts.layers import LayersContract

CIMPORT = re.compile(r"^ *(?:from ([\w.]+) )?cimport (\([^)]*|.*)", re.MULTILINE)
LOOKUPS = ("importlib.import_module", "import_module", "__import__", "sys.modules", "sys.modules.get")


def add_hidden_imports(graph):
    """Adds cimports, modules that are named in a string, and those that are reached as attributes of a package."""
    packages = [module for module in graph.modules if "." not in module]
    files = [file for package in packages for suffix in ("py", "pxd") for file in Path(package).rglob(f"*.{suffix}")]
    modules = {file: ".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files}
    known = set(modules.values())
    for file, importer in modules.items():
        text = file.read_text()
        for line, name in names_in_pxd(text) if file.suffix == ".pxd" else names_in_python(text):
            if name.startswith("."):
                name = importlib.util.resolve_name(name, ".".join(file.parent.parts))
            for imported in modules_named(name, known) - {importer}:
                graph.add_import(importer=importer, imported=imported, line_number=line, line_contents=name)


def names_in_pxd(text):
    text = re.sub("#.*", "", text)
    for match in CIMPORT.finditer(text):
        for name in re.findall(r"([\w.]+)(?: as \w+)?", match[2]):
            yield text.count("\n", 0, match.start()) + 1, inside(match[1] or "", name)


def inside(package, name):
    return f"{package}.{name}" if package.strip(".") else package + name


def names_in_python(text):
    """Each dotted name that may lead to a module, with its line. A `*` stands for a field of an f-string."""
    nodes = list(ast.walk(ast.parse(text)))
    bound = {}
    for node in nodes:
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            name = alias.name
            if isinstance(node, ast.ImportFrom):
                name = inside("." * node.level + (node.module or ""), name)
            if name.startswith("cython.cimports."):
                yield node.lineno, name.removeprefix("cython.cimports.")
            elif isinstance(node, ast.ImportFrom) or alias.asname:
                bound[alias.asname or alias.name] = name
            else:
                bound[name.partition(".")[0]] = name.partition(".")[0]
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    inner_parts = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node not in inner_parts:
            first, _, rest = ast.unparse(node).partition(".")
            if first in bound:
                yield node.lineno, f"{bound[first]}.{rest}"
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func) in LOOKUPS:
            yield node.lineno, pattern_of(node.args[0], assigned)
        elif isinstance(node, ast.Subscript) and ast.unparse(node.value) in LOOKUPS:
            yield node.lineno, pattern_of(node.slice, assigned)


def pattern_of(node, assigned):
    node = assigned.get(ast.unparse(node), node)
    if isinstance(node, ast.JoinedStr):
        return "".join(part.value if isinstance(part, ast.Constant) else "*" for part in node.values)
    return str(node.value) if isinstance(node, ast.Constant) else ""


def modules_named(name, known):
    if "*" in name:
        return {module for module in fnmatch.filter(known, name) if module.count(".") == name.count(".")}
    while name and name not in known:
        name = name.rpartition(".")[0]
    return {name} & known


class Layers(LayersContract):
    def check(self, graph, verbose):
        add_hidden_imports(graph)
        return super().check(graph, verbose)


class NoCycles(Contract):
    def check(self, graph, verbose):
        add_hidden_imports(graph)
        importers = {module: graph.find_modules_that_directly_import(module) - {module} for module in graph.modules}
        try:
            graphlib.TopologicalSorter(importers).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["cycle"]))
