"""Compiled code: upgrades in place, damaged caches, and numba's other users."""

import importlib
import json
import logging
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from cases import FIXED, make_case

import survboost
from survboost.support.cache import _announce_compiling, ingredients

TOY = {
    "__init__": "",
    "constants": "import numpy as np\nSCALE = 2.0\nSHIFT = 0.0\nTABLE = np.zeros(2000)\n",
    "shapes": "from typing import NamedTuple\nclass Pair(NamedTuple):\n a: float\n b: float\n",
    "helpers": """
from numba.extending import overload
def extra(): ...
@overload(extra)
def _compiled_extra():
    return lambda: 0.0
""",
    "inner": """
from survboost.support.compiled import kernel
from .constants import SCALE
@kernel
def scaled(x, bonus=0.0):
    return SCALE * x + bonus
""",
    "outer": """
from survboost.support.compiled import kernel
from . import constants
from .constants import TABLE
from .helpers import extra
from .inner import scaled
@kernel
def answer(pair):
    return scaled(pair.a) + pair.b + constants.SHIFT + TABLE[1000] + extra()
""",
    "api": "from .shapes import Pair\nfrom .outer import answer\npair = Pair(a=10.0, b=1.0)\n",
}


class Install:
    """A small package with kernels. Each `run` imports it anew, as a new process would."""

    def __init__(self, folder):
        self.folder, self.name = folder, folder.name
        folder.mkdir()
        for module, code in TOY.items():
            (folder / f"{module}.py").write_text(code)

    def edit(self, module, old, new):
        path = self.folder / f"{module}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def run(self):
        """The kernel's answer, and whether it had to be compiled."""
        for module in [name for name in sys.modules if name.split(".")[0] == self.name]:
            del sys.modules[module]
        importlib.invalidate_caches()
        api = importlib.import_module(f"{self.name}.api")
        return api.answer(api.pair), bool(api.answer.stats.cache_misses)

    def cache_files(self):
        return list(self.folder.parent.glob("cache/**/*.nbc"))


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # edits come within the same second
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    install = Install(tmp_path / f"toy_{tmp_path.name}")
    assert install.run() == (21, True)
    return install


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("outer", "+ pair.b", "- pair.b", 19),
        ("inner", "SCALE * x", "SCALE + x", 13),
        ("inner", "bonus=0.0", "bonus=4.0", 25),
        ("constants", "SCALE = 2.0", "SCALE = 3.0", 31),
        ("constants", "SHIFT = 0.0", "SHIFT = 5.0", 26),
        ("constants", "np.zeros(2000)", "1.0 * (np.arange(2000) == 1000)", 22),
        ("helpers", "lambda: 0.0", "lambda: 7.00", 28),
        ("shapes", " a: float\n b: float", " b: float\n a: float", 21),
    ],
    ids="body callee default constant attribute array overload fields".split(),  # noqa: SIM905
)
def test_an_upgrade_runs_no_old_code(install, module, old, new, expected):
    install.edit(module, old, new)
    assert install.run() == (expected, True)
    assert install.run() == (expected, False)


def test_an_upgrade_may_move_a_class_that_a_kernel_takes(install):
    (install.folder / "shapes.py").rename(install.folder / "records.py")
    install.edit("api", ".shapes", ".records")
    assert install.run() == (21, True)


def test_an_edit_that_cannot_matter_compiles_nothing(install):
    install.edit("constants", "SHIFT", "UNUSED = 1\nSHIFT")
    install.edit("inner", "@kernel", "def other(): ...\n# A comment moves every line.\n@kernel")
    assert install.run() == (21, False)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-99], flip_a_bit])
def test_a_damaged_cache_is_rebuilt(install, damage):
    for path in install.cache_files():
        path.write_bytes(damage(path.read_bytes()))
    assert install.run() == (21, True)
    assert install.run() == (21, False)


def test_a_cache_that_can_be_neither_read_nor_replaced_names_the_remedy(install, caplog):
    for path in install.cache_files():  # permissions do not bind root, but a folder is in the way
        path.unlink()
        path.mkdir()
    _announce_compiling.cache_clear()
    with caplog.at_level(logging.WARNING, "survboost"):
        assert install.run() == (21, True)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
    assert not list(install.folder.parent.glob("cache/**/*.tmp"))


def kernels():
    names = [module.name for module in pkgutil.walk_packages(survboost.__path__, "survboost.")]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    found = {f"{k.__module__}.{k.__name__}": k for k in values if numba.extending.is_jitted(k)}
    assert len(found) > 30
    return found


def fingerprints():
    return {name: repr(ingredients(k, "survboost", set())) for name, k in kernels().items()}


def python(code, **env):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    env = os.environ | {"PYTHONPATH": path} | env
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_another_process_finds_every_kernel_fresh():
    code = "import json, test_compiling; print(json.dumps(test_compiling.fingerprints()))"
    assert python(code, PYTHONHASHSEED="1") == fingerprints()


NEIGHBOUR = """
import json, signal, numba
from numba.core import event
def state():
    return {kind: len(them) for kind, them in event._registered.items() if them}, repr(
        signal.getsignal(signal.SIGINT))
before = state()
import survboost.metrics
survboost.metrics.concordance(survboost.surv([1, 2, 3], [1, 1, 1]), [3, 1, 2])
made = {}
exec("def twice(x): return 2 * x", made)  # it has no module, like the methods of a jitclass
print(json.dumps([numba.njit(made["twice"])(4), state() == before]))
"""


def test_other_users_of_numba_are_left_alone():
    assert python(NEIGHBOUR) == [8, True]


def scores():
    case = make_case(n=40, ties=True, missing=True)
    models = [FIXED[name] for name in ("surfaces", "trees", "lasso")]
    return [case.fit(model).predict(case.X).tolist() for model in models]


REFERENCES = """
import gc, json, test_compiling
from numba.core.runtime import rtsys
def unfreed():
    test_compiling.scores()
    gc.collect()
    counts = rtsys.get_allocation_stats()
    return counts.mi_alloc - counts.mi_free, counts.mi_alloc
print(json.dumps([unfreed(), unfreed()]))
"""


def test_kernels_that_count_no_references_lose_no_array():
    (first, made_first), (second, made) = python(REFERENCES, NUMBA_NRT_STATS="1")
    assert first == second and made > made_first
    scores()
    light = [k for k in kernels().values() if not k.targetoptions["_nrt"]]
    signatures = [
        s for k in light for s in k.nopython_signatures + k.for_kernels.nopython_signatures
    ]
    assert signatures and not [s for s in signatures if "array" in str(s.return_type)]


def test_with_numba_switched_off_the_fits_are_the_same():
    code = "import json, test_compiling; print(json.dumps(test_compiling.scores()))"
    np.testing.assert_allclose(python(code, NUMBA_DISABLE_JIT="1"), scores(), atol=1e-6)
