import operator
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stella_cli.config import quantities
from stella_cli.search.bench import Result
from stella_cli.search.choice import Goal, choose, pareto, why_lost
from stella_cli.search.limits import Check, Limits
from stella_cli.search.proposals import Proposals
from stella_cli.search.space import Point
from stella_cli.search.yardstick import Score


def result(f1, ms, size=1e6, family="stella", noise=0.0, sound=True, threads=1, paced_ms=None):
    def cost(ms):
        timed = {"latency_ms": {"p50": ms}, "worst_latency_s": ms / 1e3, "worst_duty_cycle": ms / 1e3}
        return timed | {"size_bytes": size, "peak_rss_bytes": 1e8, "power_w": None}

    point = Point(None, {"model": family, "window": 1, "threads": threads, "name": [f1, ms, size]})
    score = Score(f1, f1, 1, f1 + noise * np.linspace(-1, 1, 101), np.zeros(1))
    return Result(
        point, SimpleNamespace(quantization={"gate_passed": sound}), score, cost(ms), paced_ms and cost(paced_ms)
    )


def test_the_default_is_the_cheapest_within_noise_of_the_best():
    best, tie, worse = result(0.95, 10), result(0.945, 2, noise=0.02), result(0.93, 1, noise=0.1)
    reliably_lower = result(0.946, 1.5)
    results, goal = [best, tie, worse, reliably_lower], Goal(Limits())
    assert choose(results, goal) is tie
    assert why_lost(best, tie, goal) == "5.00 times the latency, for 0.5 points of F1"
    assert why_lost(worse, tie, goal) == "F1 is 1.5 points lower"
    assert choose(results, Goal(Limits(), optimize="f1")) is best
    assert choose(results, Goal(Limits(min_f1=0.9), optimize="latency")) is worse


def test_size_and_energy_have_their_own_winners():
    small, quick, frugal = result(0.9, 9, size=1e5), result(0.9, 2, threads=4), result(0.9, 4)
    winners = [choose([small, quick, frugal], Goal(Limits(), optimize=o)) for o in ("size", "latency", "energy")]
    assert winners == [small, quick, frugal]


def test_other_families_broken_gates_and_slow_paced_runs_do_not_win():
    own, linear = result(0.8, 9), result(0.99, 1, family="linear")
    results = [own, linear, result(0.95, 1, sound=False), result(0.9, 1, paced_ms=600)]
    assert choose(results, Goal(Limits())) is own
    assert choose(results, Goal(Limits(), "any")) is linear
    assert why_lost(results[3], own, Goal(Limits())) == "duty cycle 60% is over --max-duty 50%"


@given(
    st.lists(st.tuples(st.floats(0.5, 1), st.floats(0.1, 900)), min_size=1, max_size=12, unique=True),
    st.floats(0.5, 1),
    st.sampled_from([None, "f1", "latency", "size", "energy"]),
)
def test_a_choice_is_made_whenever_something_fits_and_it_keeps_the_limits(pairs, min_f1, optimize):
    results = [result(f1, ms, noise=0.01 * (index % 3)) for index, (f1, ms) in enumerate(pairs)]
    fitting = [(f1, ms) for f1, ms in pairs if f1 >= min_f1 - 1e-9 and ms <= 500]
    winner = choose(results, Goal(Limits(min_f1=min_f1), optimize=optimize))
    assert (winner is not None) == bool(fitting)
    if winner:
        assert (winner.score.macro_f1, winner.cost["latency_ms"]["p50"]) in fitting
        assert optimize not in (None, "f1") or winner.score.macro_f1 >= max(fitting)[0] - 0.01
    beaten = [any(o != (f1, ms) and o[0] >= f1 and o[1] <= ms for o in pairs) for f1, ms in pairs]
    assert pareto(results) == {r.point.key for r, lost in zip(results, beaten, strict=True) if not lost}


@given(st.floats(1e-3, 1), st.sampled_from(["min_f1", "max_duty", "max_latency", "max_size", "max_power"]))
def test_the_suggested_limit_can_be_typed_and_is_then_met(share, limit):
    parsers = {"max_latency": quantities.duration, "max_size": quantities.size, "max_power": quantities.power}
    value = share * (1e9 if limit == "max_size" else 0.9)
    typed = parsers.get(limit, quantities.fraction)(Check(limit, value, 0).relaxed(1).split()[1])
    assert Check(limit, value, typed).load <= 1


OPTIONS = {f"{a}{b}": {"a": a, "b": b} for a in range(4) for b in range(8)}


def proposed(seed, rewarded):
    proposals, keys = Proposals(OPTIONS, seed, first=["00"]), []
    while key := proposals.ask(list(OPTIONS)):
        keys.append(key)
        proposals.tell(key, rewarded(OPTIONS[key]["a"]))
    return keys


def test_proposals_repeat_nothing_and_retrace_their_steps():
    order = proposed(0, float)
    assert order == proposed(0, float)
    assert (order[0], sorted(order)) == ("00", sorted(OPTIONS))


def test_proposals_follow_what_was_rewarded():
    """Over several seeds, since one seed's order changes with Optuna's version."""

    def early_mean(rewarded):
        return np.mean([OPTIONS[key]["a"] for seed in range(6) for key in proposed(seed, rewarded)[4:16]])

    assert early_mean(float) > early_mean(operator.neg) + 0.4  # a sampler that ignores rewards gives 0
