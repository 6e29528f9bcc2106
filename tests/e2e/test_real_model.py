"""SmolLM2, by its hub name. tests/tools/record_real_golden.py wrote the expected results."""

import json

import pytest
from schemas import SCHEMAS, ask, assert_valid
from serving import DATA, assert_matches_golden, serve_from_hub

pytestmark = pytest.mark.real_model

GOLDEN = json.loads((DATA / "smollm2-golden.json").read_text(encoding="utf-8"))
MODEL = GOLDEN["source"]["model"]


@pytest.fixture(scope="module")
def float32():
    with serve_from_hub(MODEL, "--dtype", "float32") as server:
        yield server


def test_streams_a_sensible_answer():
    with serve_from_hub(MODEL) as server:
        stream = server.client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "user", "content": "What is the capital of France?"}],
            temperature=0,
            max_tokens=200,
            stream=True,
        )
        parts = [chunk.choices[0] for chunk in stream]
    assert len(parts) > 3
    assert "".join(part.delta.content for part in parts).startswith(
        "The capital of France is Paris"
    )
    assert parts[-1].finish_reason == "stop"


@pytest.mark.parametrize("case", GOLDEN["cases"], ids=lambda case: f"{len(case['prompt'])} tokens")
def test_float32_matches_transformers(float32, case):
    if "messages" in case:
        tokens = float32.post("/tokenize", messages=case["messages"])["tokens"]
    else:
        tokens = float32.post("/tokenize", prompt=case["prompt_text"])["tokens"]
    assert tokens == case["prompt"]
    assert_matches_golden(float32, case)


@pytest.mark.parametrize("subject", SCHEMAS)
def test_writes_json_that_satisfies_the_schema(float32, subject):
    (choice,) = ask(float32, subject, temperature=0, max_tokens=400)
    assert_valid(choice, subject)
