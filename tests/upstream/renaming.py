"""Stand in for a release of PyMC or ArviZ that has renamed something."""


def rename(monkeypatch, function, old, new="renamed"):
    """Rename an argument or a local variable of `function`, until the test ends."""

    def renamed(names):
        return tuple(new if name == old else name for name in names)

    code = function.__code__
    assert old in code.co_varnames + code.co_cellvars
    code = code.replace(
        co_varnames=renamed(code.co_varnames), co_cellvars=renamed(code.co_cellvars)
    )
    monkeypatch.setattr(function, "__code__", code)
    if defaults := function.__kwdefaults__:
        defaults = dict(zip(renamed(defaults), defaults.values(), strict=True))
        monkeypatch.setattr(function, "__kwdefaults__", defaults)
