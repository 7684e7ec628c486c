import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from stella_cli.config.recipe import Augmentation
from stella_cli.data.windows import Windows
from stella_cli.training.batches import Batches
from stella_cli.training.metrics import confusion_matrix, headline
from tests import tiny

NONE = Augmentation(rotation_degrees=0, scaling=0, jitter=0, time_warp=0, mixing=0)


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


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_macro_f1_is_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    ours = headline(confusion_matrix(truth, predicted, 6))["macro_f1"]
    assert ours == pytest.approx(f1_score(truth, predicted, average="macro"))
