#!/usr/bin/env python3
"""Record what transformers computes for SmolLM2, so that the tests need no torch.

Usage: tests/tools/record_real_golden.py > tests/data/smollm2-golden.json
"""

import json
from typing import Any

import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
GREEDY_TOKENS = 16
TOP_LOGPROBS = 5

LEDGER = "".join(
    f"On day {day}, the harbour took in {day * 37 % 101} crates and sent out {day * 53 % 89}.\n"
    for day in range(1, 33)
)
TEXTS = [
    "The three primary colours are",
    'def fibonacci(n):\n    """Return the n-th Fibonacci number."""\n',
    "Ein Bär läuft über die Straße. 東京は日本の首都です。🙂 In English:",
    LEDGER + "In short, the harbour",
]
CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "system", "content": "Answer in one sentence."},
        {"role": "user", "content": "Name a large animal."},
        {"role": "assistant", "content": "The elephant is a large animal."},
        {"role": "user", "content": "Where does it live?"},
    ],
]


def logprobs_after(model: Any, tokens: list[int]) -> Any:
    """Row i holds the logprobs of the token that follows tokens[i]."""
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def record(model: Any, prompt: list[int]) -> dict[str, Any]:
    rows = logprobs_after(model, prompt)
    prompt_logprobs = [round(float(rows[i, token]), 5) for i, token in enumerate(prompt[1:])]
    greedy: list[int] = []
    top_logprobs = []
    for _ in range(GREEDY_TOKENS):
        values, ids = logprobs_after(model, prompt + greedy)[-1].topk(TOP_LOGPROBS)
        if values[0] - values[1] < 0.01:
            raise SystemExit(f"a near tie makes this prompt unfit for a test: {prompt[:8]}")
        greedy.append(int(ids[0]))
        top_logprobs.append([[int(i), round(float(values[n]), 5)] for n, i in enumerate(ids)])
    return {
        "prompt": prompt,
        "prompt_logprobs": prompt_logprobs,
        "greedy": greedy,
        "top_logprobs": top_logprobs,
    }


def main() -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, revision=REVISION, dtype=torch.float32, attn_implementation="eager"
    )
    cases: list[dict[str, Any]] = [
        {"prompt_text": text, **record(model, tokenizer.encode(text))} for text in TEXTS
    ]
    for messages in CHATS:
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
        cases.append({"messages": messages, **record(model, chat["input_ids"])})

    source = {"model": MODEL, "revision": REVISION, "transformers": transformers.__version__}
    lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    print(f'{{"source": {json.dumps(source)}, "cases": [\n{lines}\n]}}')


if __name__ == "__main__":
    main()
