from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import f1_score

from stella_cli.config.recipe import Augmentation
from stella_cli.data.windows import Windows
from stella_cli.training.batches import Batches
from stella_cli.training.calibration import best_offsets
from stella_cli.training.metrics import confusion_matrix, headline
from stella_cli.training.mounting import HALF_TURNS, turns_needed
from tests import tiny

NONE = Augmentation(rotation_degrees=0, scaling=0, jitter=0, time_warp=0, mixing=0, interference=0)


def windows_of(stretches, length):
    """Each stretch has its own label."""
    ends = np.cumsum([len(stretch) for stretch in stretches])
    starts = [np.arange(end - len(stretch), end - length + 1) for end, stretch in zip(ends, stretches, strict=True)]
    labels = np.concatenate([np.full(len(own), number) for number, own in enumerate(starts)])
    return Windows(np.concatenate(stretches, dtype=np.float32), length, np.concatenate(starts), labels, labels, labels)


@given(st.lists(st.integers(0, 9), min_size=3, max_size=3), st.integers(0, 99))
def test_warping_never_reads_beyond_a_stretch(spare, seed):
    windows = windows_of([np.full((8 + extra, 1), number) for number, extra in enumerate(spare)], 8)
    batches = Batches(windows, tiny.signature(channels=1, samples=8), NONE.changed({"time_warp": 0.5}), seed)
    batch, target = batches.draw(0, 32)
    assert (batch == target.argmax(1)[:, None, None]).all()


def test_only_vectors_rotate_and_a_devices_vectors_turn_together():
    row = np.array([0, 0, 1, 2, 0, 2, 36.6])
    signature = tiny.signature(channels=7).changed({"devices": [[(0, 1, 2), (3, 4, 5)]]})
    batches = Batches(windows_of([np.tile(row, (50, 1))], 50), signature, NONE.changed({"rotation_degrees": 30}), 0)
    first = batches.draw(0, 64)[0][:, :, 0]
    assert torch.allclose(first[:, 6], torch.tensor(36.6))
    assert torch.allclose(first[:, :3].norm(dim=1), torch.tensor(1.0))
    assert torch.allclose((first[:, :3] * first[:, 3:6]).sum(1), torch.tensor(2.0))
    assert np.cos(np.radians(30)) <= first[:, 2].min() < np.cos(np.radians(15))


def test_a_mixed_windows_target_is_each_labels_share_of_it():
    windows = windows_of([np.zeros((400, 1)), np.ones((100, 1))], 100)
    batch, target = Batches(windows, tiny.signature(("a", "b"), 1, 100), NONE.changed({"mixing": 1}), 0).draw(0, 400)
    assert torch.allclose(batch.mean((1, 2)), target[:, 1], atol=0.011)
    assert target[:, 1].mean() == pytest.approx(0.5, abs=0.1)  # though one window in 302 has that label


def test_interference_changes_a_windows_shape_but_not_its_level():
    stretches = [
        np.sin(np.arange(200) * speed * np.pi / 25)[:, None] * size + size for speed, size in ((1, 1), (4, 0.01))
    ]
    batches = Batches(windows_of(stretches, 50), tiny.signature(("a", "b"), 1), NONE.changed({"interference": 1}), 0)
    batch, target = batches.draw(0, 200)
    sizes = target @ torch.tensor([1, 0.01])
    torch.testing.assert_close(batch.mean((1, 2)), sizes, rtol=1e-3, atol=0)
    after_the_other = target[:, 0] != target.roll(1, 0)[:, 0]
    torch.testing.assert_close(batch.std((1, 2))[after_the_other], sizes[after_the_other] * 0.714, rtol=0.01, atol=0)
    assert torch.fft.rfft(batch[after_the_other & (sizes == 1), 0])[:, 4].abs().mean() > 5


@pytest.mark.parametrize(("soft_edges", "most_shared"), [(True, 3 / 7), (False, 0)])
def test_only_windows_near_a_change_within_a_recording_share_their_target(soft_edges, most_shared):
    starts = np.r_[0:400:10, 500:900:10]
    labels, stretches = (starts >= 200) + (starts >= 500).astype(int), (starts >= 500).astype(int)
    windows = Windows(np.arange(1000, dtype=np.float32)[:, None], 100, starts, labels, stretches, stretches)
    batches = Batches(windows, tiny.signature(channels=1, samples=100), NONE.changed({"soft_edges": soft_edges}), 0)
    batch, target = batches.draw(0, 2000)
    shared = 1 - target.amax(1)
    assert shared.max() == pytest.approx(most_shared)
    assert not shared[(batch[:, 0, 0] - 195).abs() > 30].any()
    assert (target.argmax(1).numpy() == labels[np.searchsorted(starts, batch[:, 0, 0].numpy())]).all()


SEATED = np.array([[0, 1, 0], [-0.6, 0.8, 0], [0, 0.9, 0.4]])
UP_AND_LYING = np.vstack([SEATED, [[0, 0, 1], [0, 0, -1]]])  # and face up, and face down


@pytest.mark.parametrize(
    ("postures", "worn", "trained"),
    [
        (SEATED, 0, [0]),
        (SEATED, 1, [0, 1, 2, 3]),
        (SEATED, 3, [0, 1, 2, 3]),
        (0 * SEATED, 3, [0]),
        (UP_AND_LYING, 3, [0, 3]),
        (UP_AND_LYING, 1, [0]),
    ],
)
def test_a_sensor_worn_another_way_is_trained_for_unless_that_merges_postures(postures, worn, trained):
    random = np.random.default_rng(0)

    def person(name, turn):
        tilted = postures * (1 + random.normal(0, 0.15, postures.shape))
        windows = windows_of([HALF_TURNS[turn] * random.normal(down, 0.2, (99, 3)) for down in tilted], 50)
        return replace(windows, subjects=np.full(len(windows), name))

    signature = tiny.signature(tuple("abcde"), channels=3).changed({"devices": [[(0, 1, 2)]]})
    (turns,) = turns_needed(signature, person("a", 0), person("b", 0), person("c", worn))
    np.testing.assert_array_equal(turns, HALF_TURNS[trained])


def test_a_reversible_device_is_turned_over_but_never_mirrored():
    windows = windows_of([np.tile([1.0, 2, 3, 4, 5, 6], (50, 1))], 50)
    first = Batches(windows, tiny.signature(), NONE, 0, [HALF_TURNS]).draw(0, 64)[0][:, :, 0].sign()
    assert torch.equal(first[:, :3], first[:, 3:])
    assert (len(first.unique(dim=0)), first[:, :3].prod(1).min()) == (4, 1)


def test_offsets_lift_a_missed_label_without_learning_validations_mix():
    random, even = np.random.default_rng(0), np.arange(4)
    labels = random.choice(3, 6000, p=[0.8, 0.1, 0.1])
    scores = 2 * (random.normal(size=(6000, 4)) + 2 * np.eye(4)[labels]) - [0, 0, 0, 99]
    assert best_offsets(scores, labels, even) == pytest.approx([0] * 4, abs=0.1)
    assert np.abs(best_offsets(scores[:12] - [0, 9, 0, 0], labels[:12], even)).max() < 0.2
    missed = scores - [0, 2, 0, 0]
    offsets = best_offsets(missed, labels, even)
    assert (offsets.argmax(), offsets[3]) == (1, 0)
    assert softmax(missed + offsets, 1)[labels == 1, 1].mean() > softmax(missed, 1)[labels == 1, 1].mean() + 0.05


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_macro_f1_is_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    ours = headline(confusion_matrix(truth, predicted, 6))["macro_f1"]
    assert ours == pytest.approx(f1_score(truth, predicted, average="macro"))
