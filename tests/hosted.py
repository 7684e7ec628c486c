"""Label scoring written the plain way, on an unmodified Transformers model: one pass per label."""

import torch


@torch.no_grad()
def hosted_scores(llm, sensor, prompt_tokens, label_tokens, paper):
    def embed(tokens):
        return llm.get_input_embeddings()(torch.tensor([list(tokens)], dtype=torch.long)).expand(len(sensor), -1, -1)

    context = [sensor, embed(prompt_tokens)] if paper else [embed(prompt_tokens), sensor]
    columns = []
    for label in label_tokens:
        logits = llm(inputs_embeds=torch.cat([*context, embed(label)], 1)).logits[:, -len(label) - 1 : -1]
        total = 0
        for depth, token in enumerate(label):
            rivals = list({other[depth] for other in label_tokens if other[:depth] == label[:depth]})
            total += logits[:, depth, token] - logits[:, depth, slice(None) if paper else rivals].logsumexp(-1)
        columns.append(total / len(label) if paper else total)
    return torch.stack(columns, 1)
