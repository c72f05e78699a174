"""Run the DLBCL guide, show its results, and write it and its validation as HTML."""

from execute import ROOT, executed
from nbconvert import HTMLExporter

GUIDE = ROOT / "build" / "dlbcl_report.html"
VALIDATION = ROOT / "build" / "dlbcl_validation.html"
WRITE_VALIDATION = f"report.to_html({str(VALIDATION)!r}, title='SurvBoost on the DLBCL test set')"


def main() -> None:
    print("Running the DLBCL guide. The first run also compiles the inner loops.\n", flush=True)
    GUIDE.parent.mkdir(exist_ok=True)
    notebook = executed(ROOT / "nbs" / "guides" / "01_dlbcl.ipynb", WRITE_VALIDATION)
    notebook.cells.pop()  # that one is no part of the guide
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stdout":
                print(output.text)
            elif output.output_type == "execute_result":
                print(output.data["text/plain"], end="\n\n")
    html, _ = HTMLExporter().from_notebook_node(
        notebook, {"metadata": {"name": "survboost on DLBCL"}}
    )
    GUIDE.write_text(html, encoding="utf-8")
    print(f"The guide, with its pictures, is {GUIDE.relative_to(ROOT)}")
    print(f"The validation report is {VALIDATION.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
