"""--speculative changes how soon an answer comes, and never the answer."""

import re

import pytest
from serving import GLM52, LLAMA, MODELS, StartError, generate, random_prompt, serve

PROMPT = random_prompt(1, 40)
FEW_TOKENS = {"logit_bias": {"1": 100, "2": 100, "3": 100}}  # so that n-grams recur
REQUESTS = [
    {},
    {"temperature": 0.8, "seed": 5, "repetition_penalty": 1.2},
    {"temperature": 1, "seed": 6, **FEW_TOKENS},
]


def answers(server):
    return [generate(server, PROMPT, 60, **fields) for fields in REQUESTS]


@pytest.fixture(scope="module")
def plain():
    with serve(GLM52, "--speculative", "off") as server:
        expected = answers(server)
        assert server.metric("spec_decode_num_drafts_total") == 0
    return expected


@pytest.mark.parametrize("choice", ["auto", "ngram", "mtp", GLM52, LLAMA])
def test_answers_have_the_same_bits(plain, choice):
    with serve(GLM52, "--speculative", str(choice)) as server:
        assert answers(server) == plain
        drafted = server.metric("spec_decode_num_draft_tokens_total")
        accepted = server.metric("spec_decode_num_accepted_tokens_total")
    assert drafted > 0 or choice == "auto"
    assert accepted > 0 or choice not in ("ngram", GLM52)


def test_auto_leaves_out_an_mtp_layer_that_does_not_fit():
    model = MODELS / "glm5-tiny" / "split"  # the layer adds a third to its cache

    def affordable_tokens(choice):
        most = 1 << 30
        flags = ("--speculative", choice, "--kv-cache-tokens", str(most))
        with pytest.raises(StartError) as refusal, serve(model, *flags):
            pass
        needed, free = re.search(r"needs (\d+) bytes, and (\d+) are", refusal.value.log).groups()
        return most * int(free) // int(needed)

    between = (affordable_tokens("off") + affordable_tokens("mtp")) // 2
    flags = ("--kv-cache-tokens", str(between))
    with pytest.raises(StartError, match="memory"), serve(model, "--speculative", "mtp", *flags):
        pass
    with serve(model, *flags) as server:
        assert len(generate(server, PROMPT, 5).tokens) == 5


@pytest.mark.parametrize(
    ("choice", "cause"),
    [("mtp", "needs a multi-token-prediction layer"), ("./ngrams", "takes off, auto, mtp, ngram")],
)
def test_refuses_a_drafter_that_it_cannot_have(choice, cause):
    with pytest.raises(StartError, match=cause), serve(LLAMA, "--speculative", choice):
        pass
