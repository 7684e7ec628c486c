"""The model of a personal run."""

from stella_cli.models.classifier import Classifier
from stella_cli.models.knowledge import Personal, PersonalLinear
from stella_cli.training.runs import Run


def personal_model(run: Run) -> Classifier:
    """Untrained, in the shape of the run's weights."""
    facts = run.record["personal"]
    return shaped_like(run, facts["method"], facts["k"], facts["entries"])


def shaped_like(run: Run, method: str, k: int, entries: int = 0) -> Personal:
    spec = run.profile.model
    if not spec.uses_llm:
        return PersonalLinear(spec, run.signature, entries, k)
    from stella_cli.models.personal_stella import InContextStella, PersonalStella  # Transformers is slow to import

    return (InContextStella if method == "paper" else PersonalStella)(spec, run.signature, entries, k)
