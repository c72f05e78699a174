"""Fail unless survboost/ is exactly what the notebooks export, and the notebooks are clean."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def contents(root: Path) -> dict[Path, bytes]:
    paths = [*root.glob("survboost/**/*.py"), *root.glob("nbs/**/*.ipynb")]
    return {
        p.relative_to(root): p.read_bytes() for p in paths if ".ipynb_checkpoints" not in p.parts
    }


def main() -> None:
    # Exporting into an empty folder also shows up the module of a deleted notebook.
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ROOT / "settings.ini", folder)
        shutil.copytree(ROOT / "nbs", Path(folder, "nbs"))
        for command in "nbdev_export", "nbdev_clean":
            subprocess.run([Path(sys.executable).with_name(command)], cwd=folder, check=True)
        fresh, ours = contents(Path(folder)), contents(ROOT)
    if stale := sorted(str(path) for path in fresh | ours if fresh.get(path) != ours.get(path)):
        sys.exit("Out of step; run nbdev_export and nbdev_clean:\n  " + "\n  ".join(stale))
    print(f"{len(fresh)} notebooks and modules are in step.")


if __name__ == "__main__":
    main()
