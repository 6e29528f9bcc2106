"""/metrics, through Prometheus's own parser."""

import re

from prometheus_client.parser import text_string_to_metric_families
from serving import LLAMA, ROOT, generate, random_prompt, serve


def test_metrics_parse_and_match_the_docs():
    name = 'a "model" \\n\nnamed é}'
    with serve(LLAMA, "--served-model-name", name) as server:
        page = server.client.get(server.url + "/metrics", cast_to=str)
    families = list(text_string_to_metric_families(page))
    assert {s.labels["model_name"] for family in families for s in family.samples} == {name}

    docs = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+) \| (gauge|counter|histogram) \|", docs, re.MULTILINE)
    assert {family.name: family.type for family in families} == {
        f"tacit:{metric}".removesuffix("_total"): kind
        for names, kind in rows
        for metric in re.findall(r"\w+", names)
    }


def test_metrics_count_what_was_served():
    expected = {
        "num_requests_running": 0,
        "num_requests_waiting": 0,
        "kv_cache_usage_perc": 0,
        "prompt_tokens_total": 2 * 40,
        "generation_tokens_total": 2 * 5,
        "prefix_cache_queries_total": 2 * 40,
        "prefix_cache_hits_total": 39,
        "time_to_first_token_seconds_count": 2,
        "inter_token_latency_seconds_count": 2 * 4,
    }
    with serve(LLAMA) as server:
        for _ in range(2):
            generate(server, random_prompt(1, 40), 5)
        assert {name: server.metric(name) for name in expected} == expected
        assert 0 < server.metric("kv_cache_fill_perc") < 1
