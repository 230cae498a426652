"""Print the API reference, from the public docstrings: python docs/make_api.py > docs/api.md."""

import inspect

import pymc as pm

import pymc_nshmm as ns

BARE = {"annotation": inspect.Parameter.empty}


def entry(level, name, target, callable_):
    parameters = inspect.signature(callable_).parameters.values()
    shown = ", ".join(str(p.replace(**BARE)) for p in parameters if p.name != "self")
    is_distribution = inspect.isclass(target) and issubclass(target, pm.Distribution)
    call = f"{name}({'name, ' * is_distribution}{shown})"
    return f"{'#' * level} {name}\n\n`{call}`\n\n```text\n{inspect.getdoc(target)}\n```\n"


def reference():
    parts = ["# API reference\n\nBuilt from the docstrings by `make api`.\n"]
    for name in ns.__all__:
        target = getattr(ns, name)
        signed = getattr(target, "dist", target.__init__) if inspect.isclass(target) else target
        parts.append(entry(2, name, target, signed))
        for method in vars(target) if target in (ns.Chain, ns.LiveFilter) else ():
            function = getattr(target, method)
            if not method.startswith("_") and callable(function) and function.__doc__:
                parts.append(entry(3, f"{name}.{method}", function, function))
    return "\n".join(parts)


if __name__ == "__main__":
    print(reference(), end="")
