"""Which tests are slow. ``make quick`` leaves those out, and ``make test`` runs them all."""

import inspect
import re
from functools import cache

SLOW_FIXTURES = {"tiny_data", "real_data", "instruction_set"}  # the trained models all use the first
# Calls that train a model, compile kernels or start another process.
SLOW_CALLS = re.compile(
    r"""(?<![.\w])(train|train_arguments|export|accelerate|python|fork|peak_megabytes_added)\(
    | succeed\(\s*"(train|export)"
    | subprocess\.""",
    re.VERBOSE,
)
# Tests whose cost the rules above cannot see. `make quick` ends by listing the slowest that it ran.
ALSO_SLOW = {
    "test_box_sizes_vary_as_in_mmdet",
    "test_copies_are_found_among_very_many",
    "test_no_object_of_a_long_recording_is_on_both_sides",
    "test_one_unbroken_clip_holds_out_its_end",
    "test_torchscript_fx_and_export_compute_the_same",
}


def is_slow(test):
    """Return whether a collected test is slow. The mark ``quick`` overrules everything else."""
    if test.get_closest_marker("quick"):
        return False
    if test.originalname in ALSO_SLOW or SLOW_FIXTURES & set(test.fixturenames):
        return True
    names = [test.originalname, *test.fixturenames, *inspect.unwrap(test.function).__code__.co_names]
    return any(_makes_a_slow_call(test.module, name) for name in names)


@cache
def _makes_a_slow_call(module, name):
    """Return whether the name is that of a test, fixture or helper in this module that makes a slow call."""
    function = inspect.unwrap(getattr(module, name, None))
    if not inspect.isfunction(function) or function.__module__ != module.__name__:
        return False
    return bool(SLOW_CALLS.search(inspect.getsource(function)))
