"""Run the DLBCL guide, show what it prints, and write it out as an HTML report."""

from execute import ROOT, executed
from nbconvert import HTMLExporter

REPORT = ROOT / "build" / "dlbcl_report.html"


def main() -> None:
    print("Running the DLBCL guide. The first run also compiles the inner loops.\n", flush=True)
    notebook = executed(ROOT / "nbs" / "guides" / "01_dlbcl.ipynb")
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stdout":
                print(output.text)
    html, _ = HTMLExporter().from_notebook_node(
        notebook, {"metadata": {"name": "survboost on DLBCL"}}
    )
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text(html, encoding="utf-8")
    print(f"The report, with the pictures, is {REPORT.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
