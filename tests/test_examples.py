"""Every public name has an example in its docstring, and it gives what it shows."""

import doctest
import inspect

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from write_reference import public_names


@pytest.mark.parametrize("name", public_names())
def test_the_example(name):
    _, item = public_names()[name]
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(item), {}, name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    with pd.option_context("display.width", 80, "display.max_columns", 20):
        failed, attempted = runner.run(example)
    has_drawn = any(plt.figure(number).axes for number in plt.get_fignums())
    plt.close("all")
    assert attempted and not failed
    assert has_drawn or any(step.want for step in example.examples)
