"""Print the API reference, from the public docstrings: python docs/make_api.py > docs/api.md.

The site has the same page under the same headings, with autodoc's entries: see conf.py.
"""

import inspect

import pymc as pm

import pymc_nshmm as ns

GROUPS = {
    "Building a model from data": ["build_model", "with_data"],
    "Writing a model": [
        "Model",
        "SemiMarkovChain",
        "MarkovChain",
        "TransitionWeights",
        "InverseWishart",
    ],
    "Fitting": ["SemiMarkovGibbs", "marginalize", "sample_many", "relabel"],
    "Saving and refitting": ["save", "load", "refit"],
    "States and stays": [
        "count_states",
        "state_probabilities",
        "most_likely_path",
        "sample_states",
        "stays",
        "stay_distributions",
        "transition_probabilities",
        "effects",
    ],
    "Looking ahead": ["forecast", "remaining_time", "LiveFilter"],
    "Checking and comparing": [
        "pseudo_residuals",
        "check_stays",
        "compute_log_likelihood",
        "one_step_scores",
        "compare_states",
    ],
    "Plots": [
        "plot_states",
        "plot_durations",
        "plot_transitions",
        "plot_emissions",
        "plot_effects",
        "plot_forecast",
        "plot_residuals",
        "plot_comparison",
        "state_colors",
    ],
    "Arrays without a model": ["Chain"],
}


def is_distribution(target):
    return inspect.isclass(target) and issubclass(target, pm.Distribution)


def signature(target):
    """The arguments without annotations. A distribution takes a name, then those of `dist`."""
    if is_distribution(target):
        return "(name, " + signature(target.dist).removeprefix("(")
    parameters = inspect.signature(
        target.__init__ if inspect.isclass(target) else target
    ).parameters
    bare = [p.replace(annotation=p.empty) for p in parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def methods(target):
    """The public methods of the classes whose methods a user calls, by name."""
    names = vars(target) if target in (ns.Chain, ns.LiveFilter) else ()
    public = {name: getattr(target, name) for name in names if not name.startswith("_")}
    return {name: member for name, member in public.items() if callable(member)}


def markdown_entry(name, target):
    return f"`{name}{signature(target)}`\n\n```text\n{inspect.getdoc(target)}\n```\n"


def autodoc_entry(name, target):
    kind = "class" if inspect.isclass(target) else "method" if "." in name else "function"
    lines = [".. currentmodule:: pymc_nshmm", "", f".. auto{kind}:: {name}{signature(target)}"]
    if is_distribution(target):
        lines += ["", f"   .. automethod:: dist{signature(target.dist)}"]
    return "\n".join(["```{eval-rst}", *lines, "```\n"])


def sections(entry):
    for job, names in GROUPS.items():
        yield f"## {job}\n"
        for name in names:
            target = getattr(ns, name)
            yield f"### {name}\n\n{entry(name, target)}"
            for method, function in methods(target).items():
                yield f"#### {name}.{method}\n\n{entry(f'{name}.{method}', function)}"


def reference():
    title = "# API reference\n\nBuilt from the docstrings by `make api`.\n"
    return "\n".join([title, *sections(markdown_entry)])


def site_reference():
    return "\n".join(["# API reference\n", *sections(autodoc_entry)])


if __name__ == "__main__":
    print(reference(), end="")
