"""The model that a spec describes."""

from stella_cli.config.model import ModelSpec
from stella_cli.data.prepare import Signature
from stella_cli.models.classifier import Classifier, LinearClassifier
from stella_cli.models.sequence.classifier import SequenceClassifier


def build_model(spec: ModelSpec, signature: Signature) -> Classifier:
    if spec.has_memory:
        return SequenceClassifier(spec, signature)
    if spec.family == "linear":
        return LinearClassifier(spec, signature)
    from stella_cli.models.stella import Stella  # Transformers takes seconds to import

    return Stella(spec, signature)
