"""Models from libraries that any new one should be compared with. They are scored, never stored or exported."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from stella_cli.analysis.features import statistics
from stella_cli.config.study import Variant
from stella_cli.data.prepare import Prepared
from stella_cli.data.windows import Windows
from stella_cli.runtime.errors import InputError
from stella_cli.training.metrics import confusion_matrix, headline

_MOST_WINDOWS = 40_000
_MOST_FOR_KERNELS = 6_000  # ridge regression on 10,000 features, and an SVM, are cubic in these
_BATCH = 2_000
_MANTIS_SAMPLES, _MANTIS_EPOCHS = 512, 10


def reference_scores(variant: Variant, data: Prepared, seed: int, device: str = "auto") -> dict[str, dict[str, float]]:
    most = _MOST_WINDOWS if variant.reference == "trees" else _MOST_FOR_KERNELS
    train = data.train.subset(np.sort(np.random.default_rng(seed).permutation(len(data.train))[:most]))
    if variant.reference == "trees":
        predictions = _trees(train, data, seed)
    else:
        mean, spread = (
            np.array(v, np.float32)[:, None] for v in (data.signature.channel_mean, data.signature.channel_std)
        )
        learn = _minirocket if variant.reference == "minirocket" else partial(_mantis, variant, device)
        predict = learn((train.take(slice(None)) - mean) / spread, train.labels, seed)
        predictions = [
            np.concatenate([predict((w.take(slice(i, i + _BATCH)) - mean) / spread) for i in range(0, len(w), _BATCH)])
            for w in (data.validation, data.test)
        ]
    return {
        split: headline(confusion_matrix(getattr(data, split).labels, predicted, len(data.signature.labels)))
        for split, predicted in zip(("validation", "test"), predictions, strict=True)
    }


def _trees(train: Windows, data: Prepared, seed: int) -> list[np.ndarray]:
    trees = ExtraTreesClassifier(200, class_weight="balanced", random_state=seed, n_jobs=-1)
    trees.fit(statistics(train, data.signature), train.labels)
    return [trees.predict(statistics(windows, data.signature)) for windows in (data.validation, data.test)]


def _minirocket(windows: np.ndarray, labels: np.ndarray, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    try:
        from sktime.transformations.rocket import MiniRocketMultivariate

        rocket = MiniRocketMultivariate(random_state=seed, n_jobs=-1)
    except ImportError as error:
        raise InputError(f"MiniRocket cannot be loaded ({error}).", "Install stella's `references` extra.") from error
    if windows.shape[-1] < 9:
        raise InputError("MiniRocket needs windows of 9 samples or more.", "Lengthen the window.")
    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(0, 5, 6), class_weight="balanced"))
    ridge.fit(np.asarray(rocket.fit_transform(windows)), labels)
    return lambda batch: ridge.predict(np.asarray(rocket.transform(batch)))


def _mantis(
    variant: Variant, device: str, windows: np.ndarray, labels: np.ndarray, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Frozen under an SVM, or tuned whole by its own trainer."""
    import torch

    from stella_cli.training.hardware import choose_device

    torch.manual_seed(seed)
    device = str(choose_device(device))
    try:
        from mantis.architecture import Mantis8M
        from mantis.trainer import MantisTrainer

        with contextlib.redirect_stdout(sys.stderr):  # it prints, and standard output is for results
            trainer = MantisTrainer(device, Mantis8M.from_pretrained(variant.weights, device=device))
    except (ImportError, OSError, ValueError) as error:
        raise InputError(
            f"Mantis cannot be loaded from {variant.weights}: {str(error).splitlines()[0]}",
            "Install stella's `mantis` extra, and check the network or name a folder as the variant's `weights`.",
        ) from error

    def stretched(batch: np.ndarray) -> np.ndarray:
        return torch.nn.functional.interpolate(torch.from_numpy(batch), _MANTIS_SAMPLES, mode="linear").numpy()

    if variant.reference == "mantis-tuned":
        trainer.fit(stretched(windows), labels, fine_tuning_type="full", num_epochs=_MANTIS_EPOCHS, batch_size=64)
        return lambda batch: trainer.predict(stretched(batch))
    svm = make_pipeline(StandardScaler(), SVC(class_weight="balanced")).fit(
        trainer.transform(stretched(windows)), labels
    )
    return lambda batch: svm.predict(trainer.transform(stretched(batch)))
