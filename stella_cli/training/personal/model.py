"""The model of a personal run."""

from stella_cli.models.classifier import Classifier
from stella_cli.models.knowledge import Personal, VotingLinear
from stella_cli.training.runs import Run


def personal_model(run: Run) -> Classifier:
    """Untrained, in the shape of the run's weights."""
    facts = run.record["personal"]
    return shaped_like(run, facts["method"], facts["k"], facts["entries"])


def shaped_like(run: Run, method: str, k: int, entries: int = 0) -> Personal:
    spec = run.profile.model
    if not spec.uses_llm:
        return VotingLinear(spec, run.signature, entries, k)
    from stella_cli.models.personal_stella import InContextStella, VotingStella  # Transformers is slow to import

    return (InContextStella if method == "paper" else VotingStella)(spec, run.signature, entries, k)
