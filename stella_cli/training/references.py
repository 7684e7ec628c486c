"""Models from libraries that any new one should be compared with. They are scored, never stored or exported."""

import numpy as np

from stella_cli.analysis.features import statistics
from stella_cli.data.prepare import Prepared
from stella_cli.data.windows import Windows
from stella_cli.runtime.errors import InputError
from stella_cli.training.metrics import confusion_matrix, headline

_MOST_WINDOWS = {"trees": 40_000, "minirocket": 6_000}  # ridge regression on 10,000 features is cubic in these
_BATCH = 2_000


def reference_scores(name: str, data: Prepared, seed: int) -> dict[str, dict[str, float]]:
    train = data.train.subset(np.sort(np.random.default_rng(seed).permutation(len(data.train))[: _MOST_WINDOWS[name]]))
    predictions = (_trees if name == "trees" else _minirocket)(train, data, seed)
    return {
        split: headline(confusion_matrix(windows.labels, predicted, len(data.signature.labels)))
        for split, windows, predicted in zip(
            ("validation", "test"), (data.validation, data.test), predictions, strict=True
        )
    }


def _trees(train: Windows, data: Prepared, seed: int) -> list[np.ndarray]:
    from sklearn.ensemble import ExtraTreesClassifier

    trees = ExtraTreesClassifier(200, class_weight="balanced", random_state=seed, n_jobs=-1)
    trees.fit(statistics(train, data.signature), train.labels)
    return [trees.predict(statistics(windows, data.signature)) for windows in (data.validation, data.test)]


def _minirocket(train: Windows, data: Prepared, seed: int) -> list[np.ndarray]:
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    try:
        from sktime.transformations.rocket import MiniRocketMultivariate

        rocket = MiniRocketMultivariate(random_state=seed, n_jobs=-1)
    except ImportError as error:
        raise InputError(f"MiniRocket cannot be loaded ({error}).", "Install stella's `references` extra.") from error
    if train.length < 9:
        raise InputError("MiniRocket needs windows of 9 samples or more.", "Lengthen the window.")
    mean, spread = (np.float32(values)[:, None] for values in (data.signature.channel_mean, data.signature.channel_std))

    def standard(windows: Windows, start: int = 0, count: int = len(train)) -> np.ndarray:
        return (windows.take(slice(start, start + count)) - mean) / spread

    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(0, 5, 6), class_weight="balanced"))
    ridge.fit(np.asarray(rocket.fit_transform(standard(train))), train.labels)
    return [
        np.concatenate(
            [
                ridge.predict(np.asarray(rocket.transform(standard(windows, start, _BATCH))))
                for start in range(0, len(windows), _BATCH)
            ]
        )
        for windows in (data.validation, data.test)
    ]
