"""Write the site's reference into nbs/reference: a page for each public name, from its docstring.

A page's example is run, and any picture that it draws is shown below it.
"""

import doctest
import importlib
import inspect
import re
import shutil
import textwrap
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt

from survboost.boosting.booster import Booster
from survboost.model.estimator import SurvivalEstimator
from survboost.penalized.linear_model import LinearModel

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "nbs" / "reference"
MODULES = {
    "survboost": "Models, outcomes and screening",
    "survboost.metrics": "Metrics",
    "survboost.model_selection": "Model selection",
    "survboost.inspection": "Inspection",
    "survboost.plots": "Plots",
    "survboost.validation": "Validation",
    "survboost.datasets": "Data sets",
    "survboost.simulate": "Simulation",
    "survboost.likelihood": "The partial likelihood",
    "survboost.splines": "Smoothing splines",
    "survboost.additive": "Additive models",
    "survboost.trees": "Regression trees",
}
SHARED = (SurvivalEstimator, Booster, LinearModel)  # their members are written once, and linked to
LISTS = {"Parameters", "Returns", "Yields", "Attributes", "Raises"}


def prose(text):
    """Docstring text as Markdown. Outside backticks, nothing in it is markup."""
    parts = re.split(r"(`+[^`]+`+)", text)
    parts[::2] = [re.sub(r"""([$*<\[\]^~@"])""", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def definitions(section, body):
    """A numpydoc list, whose entries are `name : type` above an indented description."""
    for head, text in re.findall(r"^(\S.*)((?:\n+ +.*)*)", body, re.MULTILINE):
        name, _, kind = head.partition(" : ")
        if not kind and section in ("Returns", "Yields", "Raises"):
            term = f"*{prose(head)}*"
        else:
            term = f"**{prose(name)}**" + (f" : *{prose(kind)}*" if kind else "")
        yield term + (f"\n:   {prose(' '.join(text.split()))}" if text else "")


def docstring(item, heading):
    """The whole of a numpydoc docstring, as blocks of Markdown. `heading` lays out a section's."""
    summary, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(item), flags=re.MULTILINE)
    yield prose(summary)
    for section, body in zip(rest[::2], rest[1::2], strict=True):
        yield heading.format(section)
        if section in LISTS:
            yield from definitions(section, body)
        else:
            yield (
                f"```{{.python .example}}\n{body.strip()}\n```"
                if section == "Examples"
                else prose(body)
            )


def signature(name, item):
    """How to call `item`, without the annotations, which the docstring gives in words."""
    parameters = inspect.signature(item).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    call = textwrap.fill(f"{name}{inspect.Signature(bare)}", 80, subsequent_indent="    ")
    return f"```python\n{call}\n```"


def notebook_of(item):
    """The source notebook of `item`, which nbdev names at the top of each module."""
    source = Path(inspect.getfile(item)).read_text(encoding="utf-8")
    return re.search(r"File to edit: .*nbs/(\S+\.ipynb)", source)[1]


def members(cls):
    """The public methods and properties that `cls` has from survboost, and whose they are."""
    found = {}
    for owner in reversed(cls.__mro__):
        for name, member in vars(owner).items():
            described = inspect.isroutine(member) or isinstance(member, property | cached_property)
            ours = getattr(inspect.unwrap(member), "__module__", None) or owner.__module__
            if described and name[0] != "_" and ours.startswith("survboost"):
                found[name] = owner
    return found


def public_names():
    """The module and the object of each public class and function, by name."""
    modules = {path: importlib.import_module(path) for path in MODULES}
    return {
        name: (path, item)
        for path, module in modules.items()
        for name in sorted(module.__all__, key=str.lower)
        if inspect.isclass(item := getattr(module, name)) or inspect.isfunction(item)
    }


def file_of(name):
    """Some file systems would take `Bootstrap` and `bootstrap` for one page."""
    has_twin = name != name.lower() and name.lower() in public_names()
    return f"{name}-class" if has_twin else name


def summary(item):
    return prose(inspect.getdoc(item).split("\n")[0])


def picture(name, item):
    """The figure that the example of `item` draws, if it does."""
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(item))
    code = "".join(example.source for example in examples)
    if "plot" in code:
        exec(code, {})
        plt.gcf().savefig(FOLDER / f"{file_of(name)}.png", dpi=100)
        plt.close("all")
        yield f'![]({file_of(name)}.png){{fig-alt="The figure that this example of {name} draws"}}'


def class_members(cls):
    inherited = []
    for name, owner in members(cls).items():
        home = next((base for base in SHARED if members(base).get(name) is owner), cls)
        if home is not cls and issubclass(cls, home):
            inherited.append(f"[`{name}`]({home.__name__}.qmd#{name})")
            continue
        member = getattr(cls, name)
        yield f"## `{name}` {{#{name}}}"
        if callable(member):
            yield signature(name, member)
        yield from docstring(member, "[{}]{{.text-uppercase .text-muted .small}}")
    if inherited:
        yield "## Members that the models share"
        yield ", ".join(inherited)


def entry(module, name, item):
    yield f'---\ntitle: "{name}"\n---'
    if item not in SHARED:
        yield signature(f"{module}.{name}", item)
    yield from docstring(item, "## {}")
    yield from picture(name, item)
    yield f"[Method and source](../{notebook_of(inspect.unwrap(item))})"
    if inspect.isclass(item):
        yield from class_members(item)


def contents():
    """The list of names. nbs/links.lua reads its links, to link each name wherever it occurs."""

    def listed(name, item):
        return f"[`{name}`]({file_of(name)}.qmd)\n:   {summary(item)}"

    yield "---\ntitle: Reference\ndescription: Every public name, with an example\n---"
    for path, title in MODULES.items():
        yield f"## {title}"
        yield f"In `{path}`."
        yield from (listed(n, item) for n, (home, item) in public_names().items() if home == path)
    yield "## What the models share"
    for base in SHARED:
        yield listed(base.__name__, base)
        own = (name for name in members(base) if name in vars(base) or base is SHARED[0])
        yield ", ".join(f"[`{name}`]({base.__name__}.qmd#{name})" for name in own)


def pages():
    """The blocks of each page, by the name of its file."""
    shared = {base.__name__: ("survboost", base) for base in SHARED}
    named = (public_names() | shared).items()
    credits = (ROOT / "survboost/data/studies/CREDITS.md").read_text(encoding="utf-8")
    entries = {file_of(name): entry(module, name, item) for name, (module, item) in named}
    return {"index": contents(), "credits": [credits], **entries}


def main():
    plt.switch_backend("agg")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for name, blocks in pages().items():
        (FOLDER / f"{name}.qmd").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
