"""Vectors and throughput against ONNX Runtime: embed.py SCIFACT_CORPUS_JSONL

Hestia's time is that of a whole `session import`, with loading the model and writing the index.
ONNX Runtime's is that of tokenizing and embedding alone, at its best batch size.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from common import Home, verdict

TEXTS = 400


class Reference:
    """all-MiniLM-L6-v2 in ONNX Runtime."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(
            hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
        )
        self.tokenizer.enable_truncation(256)
        self.tokenizer.enable_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self.session = onnxruntime.InferenceSession(
            hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options
        )

    def embed(self, texts: list[str]) -> NDArray[np.float64]:
        """One vector of length one for each text."""
        encodings = self.tokenizer.encode_batch(texts)
        ids, mask = np.array([each.ids for each in encodings]), np.array([each.attention_mask for each in encodings])
        states = self.session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums = (states * mask[..., None]).sum(1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def rate(self, texts: list[str], batch: int) -> float:
        """Texts a second, batched by length."""
        began, ordered = time.monotonic(), sorted(texts, key=len)
        for at in range(0, len(texts), batch):
            self.embed(ordered[at : at + batch])
        return len(texts) / (time.monotonic() - began)


def main() -> None:
    """Prints both figures."""
    papers = map(json.loads, Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()[:TEXTS])
    texts = [f"{paper['title']} {paper['text']}" for paper in papers]
    home, reference = Home(), Reference()
    samples = [*texts[:20], *(text[:length] for text in texts[:5] for length in (20, 300, 900)), "naïve 会议 🦙 x=1"]
    worst = min(float(reference.embed([text])[0] @ home.run("embed", text)) for text in samples)
    theirs = max(reference.rate(texts, batch) for batch in (1, 4, 32))
    began = time.monotonic()
    home.add([{"messages": [{"role": "user", "content": text} for text in texts]}])
    ours = len(texts) / (time.monotonic() - began)
    print(f"lowest cosine of {len(samples)} texts: {worst:.6f}")
    print(f"abstracts a second: Hestia {ours:.1f}, ONNX Runtime {theirs:.1f}, ratio {ours / theirs:.2f}")
    verdict(worst >= 0.999 and ours >= 0.8 * theirs)


if __name__ == "__main__":
    main()
