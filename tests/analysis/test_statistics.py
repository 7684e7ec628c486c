import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier

from stella_cli.analysis import advice, features
from stella_cli.analysis.ceiling import Votes, f1_scores, knn_ceiling
from stella_cli.analysis.separability import Gaussian, bhattacharyya, compare, permutations_for
from stella_cli.data.prepare import Signature
from stella_cli.data.windows import Windows


def test_bhattacharyya_matches_its_definition_as_an_integral():
    x = np.linspace(-30, 30, 60_001)
    integral = -np.log(np.trapezoid(np.sqrt(norm.pdf(x, 0, 1) * norm.pdf(x, 2, 3)), x))
    narrow, wide = Gaussian(np.zeros(1), np.eye(1)), Gaussian(np.array([2.0]), 9 * np.eye(1))
    assert bhattacharyya(narrow, wide) == pytest.approx(integral)


def test_bhattacharyya_of_samples_is_an_eighth_of_the_squared_mahalanobis_distance():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(3, 3))
    a, b = (random.normal(size=(40_000, 3)) + shift for shift in ([0, 0, 0], [2, 2, 0]))
    constant = np.ones((len(a), 1))
    fits = [Gaussian.fit(np.hstack([points @ mixing, constant])) for points in (a, b)]
    assert bhattacharyya(*fits) == pytest.approx(1, rel=0.03)


def test_mmd_matches_the_closed_form_for_two_gaussians():
    random, gamma, shift = np.random.default_rng(0), 0.25, 1.5
    is_first = np.arange(3000) < 1500
    points = random.normal(size=(3000, 2)) + np.outer(is_first, [shift, 0])
    expected = 2 / (1 + 4 * gamma) * (1 - np.exp(-gamma * shift**2 / (1 + 4 * gamma)))
    found = compare(points, is_first, np.arange(3000) // 50, np.zeros(3000), gamma, 999, random)
    assert found.mmd2 == pytest.approx(expected, rel=0.1)
    assert found.p == 0.001


# Each design gives, for 16 recordings of 12 windows: the subject of a recording, and the class of a window.
RECORDING, PLACE = np.divmod(np.arange(16 * 12), 12)
DESIGNS = {
    "one class a recording": (RECORDING // 4, RECORDING % 2 == 0),
    "one class a person": (RECORDING // 2, RECORDING < 8),
    "people who favour a class": (RECORDING // 4, np.where(RECORDING < 8, 3, 1) > RECORDING % 4),
    "both classes in a recording": (RECORDING // 4, PLACE < 4),
    "no subjects": (0 * RECORDING, RECORDING < 5),
}


def alarm_rate(design, shift=0.0, trials=200, ignore_dependence=False):
    subjects, is_first = DESIGNS[design]
    random, alarms = np.random.default_rng(1), 0
    groups = (np.arange(len(PLACE)), 0 * subjects) if ignore_dependence else (RECORDING, subjects)
    for _ in range(trials):
        drift = lfilter([0.3], [1, -0.95], random.normal(size=(16, 80, 2)), axis=1)[:, -12:].reshape(-1, 2)
        points = drift + 2 * random.normal(size=(16, 2))[subjects] + shift * is_first[:, None]
        alarms += compare(points, is_first, *groups, 0.1, 99, random).p <= 0.05
    return alarms / trials


@pytest.mark.parametrize("design", DESIGNS)
def test_the_permutation_test_keeps_its_false_alarm_rate_on_dependent_windows(design):
    assert alarm_rate(design) <= 0.09  # 0.05, and 2.6 standard errors
    assert alarm_rate(design, shift=8, trials=20) >= 0.8


def test_what_a_person_brings_to_both_classes_does_not_bias_mmd():
    random, subjects, is_first = np.random.default_rng(0), RECORDING // 2, RECORDING % 2 == 0
    draws = (3 * random.normal(size=(8, 2))[subjects] + random.normal(size=(len(PLACE), 2)) for _ in range(20))
    found = [compare(points, is_first, RECORDING, subjects, 0.1, 1, random).mmd2 for points in draws]
    assert np.mean(found) == pytest.approx(0, abs=0.005)


def test_shuffling_single_windows_would_not():
    assert alarm_rate("one class a recording", trials=20, ignore_dependence=True) > 0.5


def test_one_recording_of_each_class_proves_nothing():
    is_first = np.arange(200) < 100
    found = compare(50.0 * is_first[:, None], is_first, 1 * is_first, np.zeros(200), 1, 999, np.random.default_rng(0))
    assert (found.mmd2, found.p, found.smallest_p) == (None, 1, 1)


@pytest.mark.parametrize("pairs", [1, 10, 66, 990])
def test_there_are_enough_permutations_to_pass_bonferroni(pairs):
    assert permutations_for(pairs) >= 1000
    assert pairs / (permutations_for(pairs) + 1) < 0.05


def test_the_42_statistics_of_a_known_wave():
    samples = np.zeros((100, 6), dtype=np.float32)
    samples[:, 2] = 3 + np.sin(2 * np.pi * 5 * (np.arange(100) + 0.5) / 100)
    zero = np.zeros(1, dtype=int)
    signature = Signature.model_construct(channels="abcdef", rate_hz=100, devices=(((0, 1, 2), (3, 4, 5)),))
    (found,) = features.statistics(Windows(samples, 100, zero, zero, zero, zero), signature)
    assert len(found) == 42
    assert found[2:36:6] == pytest.approx([3, 0.5**0.5, 2, 4, 9.5, 9 / 99], abs=0.02)
    assert found[36::2] == pytest.approx([3, 0.5**0.5, 5], abs=1e-4)


def test_grouped_folds_give_no_credit_for_recognising_a_recording():
    random = np.random.default_rng(0)
    recordings = np.arange(2000) // 10
    points, labels = random.normal(size=(200, 5))[recordings] + random.normal(0, 0.01, (2000, 5)), recordings % 2
    assert KNeighborsClassifier().fit(points[::2], labels[::2]).score(points[1::2], labels[1::2]) > 0.99
    for subjects, grouped_by in ((recordings // 20, "subject"), (0 * recordings, "recording")):
        ceiling = knn_ceiling(points, labels, 2, subjects, recordings)
        assert ceiling.grouped_by == grouped_by
        assert f1_scores(ceiling.votes.confusion([[0], [1]])).mean() == pytest.approx(0.5, abs=0.1)


def test_one_recording_a_label_is_folded_by_time():
    labels = np.arange(300) // 100
    ceiling = knn_ceiling(1.0 * labels[:, None], labels, 3, 0 * labels, labels)
    assert (ceiling.grouped_by, ceiling.folds) == ("time", 5)
    assert ceiling.votes.confusion([[0], [1], [2]]).tolist() == (100 * np.eye(3)).tolist()


def guesses(alike, random):
    """Votes on four classes by a judge who tosses a coin between those that are `alike`."""
    truth = np.arange(800) % 4
    return Votes(truth, np.eye(4)[np.where(np.isin(truth, alike), random.choice(alike, 800), truth)])


def test_only_what_every_judge_confuses_is_merged():
    random = np.random.default_rng(0)
    knn, model = guesses([0, 1, 2], random), guesses([1, 2], random)
    before, after = advice.merge_ladder({"knn": knn, "model": model}, "abcd")
    assert (after["groups"], after["macro_f1"]["model"]) == ([["b", "c"]], 1)
    merged = np.array([0, 1, 1, 3])
    for step, names in ((before, np.arange(4)), (after, merged)):
        expected = f1_score(names[knn.truth], names[knn.weights.argmax(1)], average="macro")
        assert step["macro_f1"]["knn"] == pytest.approx(expected)
    assert advice.merge_ladder({"knn": knn}, "abcd")[-1]["groups"] == [["a", "b", "c"]]


def test_a_chain_of_confusions_does_not_join_its_distinct_ends():
    confusion = np.array([[40, 60, 0, 0], [35, 35, 30, 0], [0, 60, 40, 0], [0, 0, 0, 100]])
    truth, predicted = np.divmod(np.repeat(np.arange(16), confusion.ravel()), 4)
    assert advice.merge_ladder({"knn": Votes(truth, np.eye(4)[predicted])}, "abcd")[-1]["groups"] == [["a", "b"]]


def test_the_settings_for_a_merge_use_the_files_own_labels():
    renamed = {"SEATED": "sitting", "junk": ""}
    assert advice.merged_labels([["sitting", "standing"]], renamed).items() >= {
        *(("SEATED", "sitting or standing"), ("standing", "sitting or standing"), ("junk", ""))
    }
