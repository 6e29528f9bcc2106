"""A model of random weights takes random walks under the masks."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from schemas import SCHEMAS, ask, assert_valid
from serving import GLM52, generate, random_prompt, serve

NO_REASONING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def noise():
    with serve(GLM52, "--deterministic", "--max-model-len", "2048") as server:
        yield server


def test_noise_satisfies_every_schema(noise):
    finished = 0
    for subject in SCHEMAS:
        for choice in ask(noise, subject, n=4, seed=1, max_tokens=300, **NO_REASONING):
            if choice["finish_reason"] != "length":
                assert_valid(choice, subject)
                finished += 1
    assert finished > 3.5 * len(SCHEMAS)


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"choice": ["yes", "no", "peut-être"]}, "yes|no|peut-être"),
        ({"regex": r"[A-F]{2}-\d{3,5}"}, r"[A-F]{2}-\d{3,5}"),
        ({"grammar": 'root ::= root "+" [0-9] | "x"'}, r"x(\+[0-9])*"),
    ],
    ids=["choice", "regex", "grammar"],
)
def test_noise_satisfies_the_other_constraints(noise, constraint, pattern):
    reply = noise.post(
        "/v1/chat/completions",
        messages=[{"role": "user", "content": "Hello"}],
        structured_outputs=constraint,
        n=4,
        seed=1,
        **NO_REASONING,
    )
    for choice in reply["choices"]:
        assert re.fullmatch(pattern, choice["message"]["content"])


def test_drafts_change_no_constrained_answer(noise):
    def answers(server):
        fields = {"temperature": 0, "max_tokens": 60, "thinking_token_budget": 5}
        return [ask(server, subject, **fields) for subject in list(SCHEMAS)[::5]]

    flags = ["--speculative", str(GLM52), "--num-speculative-tokens", "8"]
    with serve(GLM52, *flags, "--deterministic", "--max-model-len", "2048") as drafting:
        assert answers(drafting) == answers(noise)
        assert drafting.metric("spec_decode_num_accepted_tokens_total") > 0


def test_constrained_and_free_requests_leave_each_other_alone(noise):
    def constrained():
        return ask(noise, "an order with its lines", seed=2, max_tokens=300, **NO_REASONING)

    def free():
        return generate(noise, random_prompt(1, 20), 200)

    alone = [constrained(), free()]
    with ThreadPoolExecutor() as pool:
        together = [pool.submit(request) for request in (constrained, free) * 2]
    assert [future.result() for future in together] == alone * 2
