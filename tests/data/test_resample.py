import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from stella_cli.runtime.resample import CUTOFF, Resampler, measure_rate


def stretches(resampler, times, values, edges=()):
    found = []
    for part in np.split(np.arange(len(times)), edges):
        for piece in resampler.push(times[part], values[part]):
            found += [[]] * piece.begins
            found[-1] = [*found[-1], piece.samples]
    return [np.concatenate(pieces) for pieces in found]


@pytest.mark.parametrize("factor", [2, 4, 10])
def test_it_is_scipys_causal_butterworth(factor):
    values = np.random.default_rng(0).normal(1, 1, (2000, 2)).astype(np.float32)
    (ours,) = stretches(Resampler(100, 100 / factor), np.arange(2000) / 100, values)
    sections = signal.butter(4, CUTOFF / factor, output="sos")
    theirs, _ = signal.sosfilt(sections, values, axis=0, zi=signal.sosfilt_zi(sections)[:, :, None] * values[0])
    np.testing.assert_allclose(ours, theirs[::factor], atol=1e-6)


@pytest.mark.parametrize(("hertz", "low", "high"), [(2, 0.98, 1.01), (48, 0, 0.01)])
def test_slow_motion_stays_and_fast_vibration_does_not_alias(hertz, low, high):
    times = np.arange(2000) / 119
    (ours,) = stretches(Resampler(119, 25), times, np.sin(2 * np.pi * hertz * times)[:, None].astype(np.float32))
    assert low <= ours[25:].std() * 2**0.5 <= high


def test_samples_at_the_right_rate_are_untouched():
    values = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    (ours,) = stretches(Resampler(50, 50), 1.7e9 + np.arange(500) / 50, values)
    np.testing.assert_array_equal(ours, values)


def test_gaps_and_clock_jumps_split_but_repeats_and_holes_do_not():
    times = np.r_[0:50, 49, 47, 50:100, 200:300, 0:80] / 50
    values = times[:, None].astype(np.float32)
    values[20] = np.nan
    found = stretches(Resampler(50, 50), times, values)
    assert list(map(len, found)) == [100, 100, 80]
    np.testing.assert_allclose(found[0][:, 0], np.arange(100) / 50, atol=1e-6)


@given(st.integers(0, 999), st.sampled_from([20, 50, 73, 200]), st.lists(st.integers(0, 400), max_size=30))
def test_the_result_does_not_depend_on_the_pushes(seed, source_hz, edges):
    random = np.random.default_rng(seed)
    steps = random.choice([1, 1.3, 0.7, 0, -1, 100, -100], 400, p=[0.6, 0.17, 0.17, 0.02, 0.02, 0.01, 0.01])
    times, values = steps.cumsum() / source_hz, random.normal(size=(400, 2)).astype(np.float32)
    values[random.integers(400, size=5)] = np.nan
    whole, cut = (stretches(Resampler(source_hz, 50), times, values, cuts) for cuts in ((), sorted(edges)))
    assert [part.tolist() for part in whole] == [part.tolist() for part in cut]


def test_rate_allows_for_rounding_losses_and_gaps():
    assert measure_rate(np.round(np.arange(5000) / 119, 3)) == pytest.approx(119, abs=0.05)
    assert measure_rate(np.delete(np.r_[0:1000, 9000:9500], slice(0, None, 20)) / 100) == pytest.approx(100)
