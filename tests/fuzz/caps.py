"""Seeded fuzzing under caps on processor time and memory. FUZZ_TIMES=100 tries that many times more inputs."""

import functools
import os
import signal
import sys
from contextlib import contextmanager

import psutil
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

SECONDS, BYTES = 3, 1 << 30
PHASES = (Phase.explicit, Phase.generate)  # shrinking a slow input would take minutes


class TooSlow(BaseException):
    """Not an Exception, so that no handler in the code under test can take it for bad input."""


@contextmanager
def capped():
    if sys.platform != "linux":
        pytest.skip("the caps are Linux's")
    import resource

    def stop(*_):
        raise TooSlow

    limits, handler = resource.getrlimit(resource.RLIMIT_DATA), signal.signal(signal.SIGPROF, stop)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)  # processor time, so a busy machine fails nothing
    try:
        yield
    except TooSlow as error:
        raise AssertionError(f"took over {SECONDS} s") from error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def fuzz(examples, **strategies):
    def decorate(test):
        @functools.wraps(test)
        def within_caps(*arguments, **keywords):
            with capped():
                test(*arguments, **keywords)

        count = examples * int(os.environ.get("FUZZ_TIMES", 1))
        seeded = settings(max_examples=count, suppress_health_check=list(HealthCheck), phases=PHASES)
        fuzzed = seeded(given(**strategies)(within_caps))
        return pytest.mark.filterwarnings("error::RuntimeWarning")(fuzzed)  # NumPy's would reach the user

    return decorate


def made_of(*fragments):
    """Texts as (fragment, count) pairs, for `spelt`. Long repeats find the patterns that backtrack."""
    piece = st.one_of(st.sampled_from(fragments), st.sampled_from(fragments), st.text(max_size=3))
    return st.lists(st.tuples(piece, st.sampled_from([1] * 12 + [2, 30, 400, 5000, 100_000])), max_size=8)


def spelt(pieces):
    return "".join(fragment * count for fragment, count in pieces)


NUMBERS = st.sampled_from([0, 1, -1, 2, 0.5, 1e-300, 1e-9, 10**5, 10**9, 10**30, 1e300, 10**400]) | st.floats()
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=6,
)
