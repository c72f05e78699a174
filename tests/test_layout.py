"""The shape of the project: its chapters, its public names, and what its notebooks store."""

import ast
import base64
import importlib
import inspect
import json
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from itertools import islice
from pathlib import Path

import pytest
import write_reference

import survboost

ROOT = Path(__file__).parent.parent
CELLS = {
    path.relative_to(ROOT): json.loads(path.read_text(encoding="utf-8"))["cells"]
    for path in sorted(ROOT.glob("nbs/**/*.ipynb"))
    if ".ipynb_checkpoints" not in path.parts
}
# In import order
CHAPTERS = """support data likelihood model splines boosting trees penalized screening blending
    competing metrics inspection model_selection plots validation""".split()  # noqa: SIM905
PUBLIC = {
    "survboost": """SurvBoost SplineBoost TreeBoost PenalizedCox Screener NeighborImputer screen
        CompetingRisks TransformationModel surv surv_interval
        split_time merge_visits to_sksurv load""",
    "survboost.likelihood": "CoxLikelihood",
    "survboost.splines": "SmoothingSpline",
    "survboost.additive": "AdditiveModel",
    "survboost.trees": "RegressionTree",
    "survboost.metrics": "concordance concordance_se proportional_hazards_table survival_scorer",
    "survboost.model_selection": "SurvivalKFold compare_models stability_selection",
    "survboost.plots": "plot_effect plot_risk_groups",
    "survboost.datasets": """load_dlbcl load_dlbcl_clinical load_cgd load_mgus load_prostate
        load_rotterdam load_gbsg""",
    "survboost.simulate": "li_luan hsic_example",
    "survboost.validation": "validate validate_internally Validation",
}
MEMBERS = """fit predict predict_survival predict_cumulative_hazard predict_quantile
    predict_restricted_mean predict_survival_function score log_likelihood
    explain summary effect save"""


def sources(path, kind):
    return ["".join(cell["source"]) for cell in CELLS[path] if cell["cell_type"] == kind]


def imported(code, package=None):
    """Each (module, name) that `code` takes from survboost, inside functions too."""
    pairs = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            pairs += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            pairs += [(module, alias.name) for alias in node.names]
    return [pair for pair in pairs if pair[0].split(".")[0] == "survboost"]


def outputs():
    for path, cells in CELLS.items():
        for cell in cells:
            for output in cell.get("outputs", []):
                yield path, output


@cache
def modules():
    """The chapter of each module's notebook, and the modules that it imports."""
    chapter, taken = {}, {}
    for path in ROOT.glob("survboost/**/*.py"):
        code, parts = path.read_text(encoding="utf-8"), path.relative_to(ROOT).with_suffix("").parts
        if code and path.stem != "_modidx":
            module = ".".join(parts).removesuffix(".__init__")
            notebook = re.search(r"File to edit: .*nbs/source/(\S+)\.ipynb", code)[1]
            chapter[module] = notebook.rpartition("/")[0]
            taken[module] = imported(code, ".".join(parts[:-1]))
    needs = {
        module: {f"{parent}.{n}" if f"{parent}.{n}" in chapter else parent for parent, n in pairs}
        for module, pairs in taken.items()
    }
    return chapter, needs


def test_imports_run_one_way():
    chapter, needs = modules()
    assert "survboost.data.labels" in needs["survboost.data.table"]
    place = {module: [*CHAPTERS, ""].index(name) for module, name in chapter.items()}
    assert not [(m, source) for m in needs for source in needs[m] if place[source] > place[m]]
    TopologicalSorter(needs).prepare()  # raises if the modules of a chapter form a cycle


def test_a_chapter_has_one_name_in_the_notebooks_and_in_the_package():
    chapter, _ = modules()
    elsewhere = {m: c for m, c in chapter.items() if c and m.split(".")[1] != c}
    assert elsewhere == {  # their public paths are fixed
        "survboost.datasets": "data",
        "survboost.simulate": "data",
        "survboost.additive": "splines",
    }


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_table_on_the_opening_page_lists_every_notebook_of_its_chapter(chapter):
    opened_in = "metrics" if chapter in ("model_selection", "plots") else chapter
    (page,) = (path for path in CELLS if path.match(f"source/{opened_in}/00_*"))
    rows = re.findall(r"^\|.*", "\n".join(sources(page, "markdown")), re.MULTILINE)
    links = re.findall(r"\]\(([\w./-]+)", "\n".join(rows))
    listed = {(ROOT / page.parent / link).resolve() for link in links}
    notebooks = [path for path in CELLS if path.match(f"source/{chapter}/*") and path != page]
    assert notebooks and not [path for path in notebooks if (ROOT / path).resolve() not in listed]


@pytest.mark.parametrize("path", PUBLIC)
def test_public_names_exist_and_have_docstrings(path):
    module = importlib.import_module(path)
    assert set(PUBLIC[path].split()) <= set(module.__all__)
    items = {name: getattr(module, name) for name in module.__all__}
    defined = {n: i for n, i in items.items() if inspect.isclass(i) or inspect.isfunction(i)}
    assert not [name for name, item in defined.items() if not item.__doc__]


@pytest.mark.parametrize(
    "name", ["SurvBoost", "SplineBoost", "TreeBoost", "PenalizedCox", "TransformationModel"]
)
def test_models_document_every_member_and_parameter(name):
    model = getattr(survboost, name)
    assert not [member for member in MEMBERS.split() if not inspect.getdoc(getattr(model, member))]
    heads = re.findall(r"^(\w[\w, ]*?)(?: : .*)?$", inspect.getdoc(model), re.MULTILINE)
    assert set(model().get_params()) <= {name for head in heads for name in head.split(", ")}


def test_the_reference_has_a_page_for_every_public_name():
    pages = write_reference.pages()
    assert len({name.lower() for name in pages}) == len(pages)
    for path, names in PUBLIC.items():
        for name in names.split():
            _, call, summary = islice(pages[name], 3)
            assert f"{path}.{name}(" in call and summary.strip()


def test_guides_use_only_public_names():
    listed = write_reference.MODULES
    for path in (path for path in CELLS if path.parent.name == "guides" or path.stem == "index"):
        for module, name in imported("\n".join(sources(path, "code"))):
            assert module in listed or f"{module}.{name}" in listed, path
            public = name in (None, *importlib.import_module(module).__all__)
            assert public or f"{module}.{name}" in listed, (path, name)


def test_stored_outputs_hold_no_path_warning_or_progress_bar():
    debris = re.compile(
        r"(?<![\w.<])/(home|Users|tmp|root|work|opt|usr|var|private)/|\b[A-Z]:\\|site-packages"
        r"|\w+Warning: |\d+%\||it/s\]|\r|\x1b\[|survboost is compiling"
    )
    faults = []
    for path, output in outputs():
        data = output.get("data", {})
        texts = [output.get("text", ""), *(data[kind] for kind in data if kind.startswith("text/"))]
        if output["output_type"] == "error" or output.get("name") == "stderr":
            faults.append((path, "an error or a warning"))
        faults += [(path, found[0]) for text in texts if (found := debris.search("".join(text)))]
    assert not faults


def test_pictures_are_small():
    sizes = [
        (len(base64.b64decode("".join(output["data"]["image/png"]))), path)
        for path, output in outputs()
        if "image/png" in output.get("data", {})
    ]
    assert max(sizes)[0] < 150_000, max(sizes)
    assert sum(size for size, _ in sizes) < 6_000_000


def test_every_picture_has_alt_text():
    for path, cells in CELLS.items():
        for cell in cells:
            if any("image/png" in output.get("data", {}) for output in cell.get("outputs", [])):
                assert "#| fig-alt: " in "".join(cell["source"]), (path, cell["id"])


def test_every_page_opens_with_prose():
    for path, (_, *cells) in CELLS.items():
        hidden = re.compile(r"#\| (default_exp|export\n|hide)")
        shown = [cell for cell in cells if not hidden.match("".join(cell["source"]))]
        assert shown[0]["cell_type"] == "markdown", path


def test_links_work_in_a_clone():
    texts = {path: "\n".join(sources(path, "markdown")) for path in CELLS}
    texts |= {Path(p.name): p.read_text(encoding="utf-8") for p in ROOT.glob("*.md")}
    dead = [
        (path, target)
        for path, text in texts.items()
        for target in re.findall(r"\]\(([\w./-]+)(?:#[^)]*)?\)", re.sub(r"\$[^$]*\$", "", text))
        if not (ROOT / path.parent / target).exists() and "reference/" not in target
    ]
    assert not dead


def test_no_two_notebooks_become_the_same_page():
    pages = [
        path.with_name(re.sub(r"^\d+_", "", path.name)) for path in CELLS
    ]  # as nbdev names them
    assert [page for page in pages if pages.count(page) > 1] == []


def test_the_readme_shows_the_code_of_its_notebook():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for code in sources(Path("nbs/index.ipynb"), "code"):
        if not re.search(r"^#\s*\| *(hide|echo: false)", code, re.MULTILINE):
            assert re.sub(r"(?m)^#\s*\|.*\n", "", code) in readme, "Run make readme."


def test_the_version_is_the_same_everywhere():
    version = survboost.__version__
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"\n## {version}" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
