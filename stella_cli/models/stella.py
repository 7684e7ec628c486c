"""STELLA: sensor tokens, projected into a frozen LLM that scores the labels (sections 3.3 to 3.6)."""

from torch import Tensor, nn

from stella_cli.config.model import ModelSpec
from stella_cli.data.prepare import Signature
from stella_cli.models.backbone import load_backbone
from stella_cli.models.classifier import Classifier
from stella_cli.models.label_scores import LabelScores
from stella_cli.models.label_trie import LabelTrie, label_tokens
from stella_cli.models.llm import TriePass


class Stella(Classifier):
    def __init__(self, spec: ModelSpec, signature: Signature) -> None:
        super().__init__(spec, signature)
        spec = spec.resolved()
        backbone = load_backbone(spec)
        self.paper_layout = spec.layout == "paper"
        self.calibrates = not self.paper_layout  # the paper's scores stay exactly its log-likelihoods
        self.prompt_tokens = backbone.encode(spec.prompt)
        self.label_tokens = label_tokens(
            signature.labels, str(spec.label_text), backbone.encode, backbone.end_token, len(backbone.output_table)
        )
        trie = LabelTrie.build(self.label_tokens, branches_only=not self.paper_layout)
        self.llm = TriePass(backbone, spec, trie)
        self.llm_rows = self.llm.positions.shape[1]
        self.head = LabelScores(backbone.output_table, trie, whole_vocabulary=self.paper_layout)
        self.projector = nn.Sequential(  # Eq. 9
            nn.Linear(self.tower.width, spec.projector_width),
            nn.GELU(),
            nn.Linear(spec.projector_width, self.llm.width),
        )

    def score(self, tokens: Tensor, embedding: Tensor) -> Tensor:
        return self.head(self.llm(self.projector(tokens).float()))

    def loss(self, window: Tensor, target: Tensor) -> Tensor:
        """Eq. 13, since a label's score is its log-likelihood."""
        return -(self(window).scores * target).sum(1).mean()
