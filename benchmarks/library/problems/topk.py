"""Top-k selection and sorting."""

import torch

from .common import Case, Config, Problem, poisoned

_WORKSPACE_WORDS = 2**18


def _distinct(rows: int, length: int) -> torch.Tensor:
    """Rows of normal scores without ties, in random order."""
    quantiles = torch.special.ndtri((torch.arange(length, dtype=torch.float64) + 0.5) / length)
    return torch.take(quantiles.float(), torch.rand(rows, length).argsort())


def _selection(names: str, rows: int, length: int, k: int, **others: object) -> Problem:
    scores = _distinct(rows, length)
    indices, values = poisoned(rows, k, dtype=torch.int32), poisoned(rows, k)
    best = scores.topk(k)

    def results() -> list[torch.Tensor]:
        ranked, order = values.sort(descending=True)
        return [ranked, indices.gather(1, order)]

    tensors = dict(zip(names.split(), (scores, indices, values), strict=True))
    return Problem({**tensors, **others}, results, [best.values, best.indices])


def _rows(config: Config) -> Problem:
    rows, length = config["num_rows"], config["length"]
    lengths = torch.full((rows,), length, dtype=torch.int32)
    state = torch.zeros(_WORKSPACE_WORDS, dtype=torch.int32).view(torch.uint32)
    names = "inp out_idx out_val"
    return _selection(names, rows, length, config["k"], lengths_g=lengths, state=state)


def _clusters(config: Config) -> Problem:
    rows, length = config["batch"], config["seq_len"]
    overflow = torch.empty(rows, 4 * length, dtype=torch.int32)
    return _selection("logits indices values", rows, length, config["k"], overflow=overflow)


def _stable_sort(config: Config) -> Problem:
    rows, k = config["num_rows"], config["k"]
    values = torch.randint(1, k // 2, (rows, k)).float()  # with ties, so that stability shows
    indices = torch.arange(k, dtype=torch.int32).repeat(rows, 1)
    expected = values.sort(descending=True, stable=True)
    return Problem({"out_idx": indices, "out_val": values}, lambda: [values, indices], [*expected])


CASES = {
    "fast_topk_clusters": Case(_clusters, {}, {"batch": 1, "seq_len": 8192}),
    "filtered_topk": Case(
        _rows, {"num_rows": 128, "length": 32768}, {"num_rows": 1, "length": 4096}
    ),
    "radix_topk_multi_cta": Case(_rows, {"num_rows": 32}, {"num_rows": 1}),
    "radix_topk_single_cta": Case(_rows, {"num_rows": 128}, {"num_rows": 1, "length": 4096}),
    "stable_sort_topk_by_value": Case(
        _stable_sort, {"num_rows": 1024, "k": 1024}, {"num_rows": 2, "k": 128}
    ),
}
