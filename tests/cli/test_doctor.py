"""`tacit doctor`, and the same findings in `tacit serve`."""

import json
import os
import socket

from test_command_line import MODEL, run


def findings(*words, **environment):
    result = run("doctor", "--json", *words, **environment)
    return result.returncode, {f["topic"]: f for f in json.loads(result.stdout)["findings"]}


def test_a_good_model_passes_with_or_without_json():
    status, found = findings(MODEL, "--port", "0")
    assert status == 0
    assert {"memory", "cgroup", "huge pages", "NUMA", "disk", "driver"} <= found.keys()
    assert {found[topic]["verdict"] for topic in ["port", "model", "template", "fit"]} == {"ok"}
    assert "is free" in run("doctor", "--port", "0").stdout


def test_ranks_are_planned_for_without_being_started():
    def weights(*flags):
        return findings(MODEL, "--port", "0", *flags)[1]["fit"]["text"].partition(" of weights")[0]

    assert weights("--tensor-parallel-size", "2") != weights()


def test_the_holder_of_the_port_is_named_and_left_alone():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = str(holder.getsockname()[1])
        status, found = findings("--port", port)
        refusal = run("serve", MODEL, "--port", port)
    assert (status, refusal.returncode) == (1, 1)
    assert f"pid {os.getpid()} (" in found["port"]["text"]
    assert found["port"]["text"] in refusal.stderr


def test_a_short_file_and_a_context_that_cannot_fit_are_problems(tmp_path):
    short = tmp_path / "short.gguf"
    short.write_bytes(MODEL.read_bytes()[:-100])
    status, found = findings(short, "--port", "0")
    assert (status, found["model"]["verdict"]) == (1, "problem")
    assert "short.gguf" in found["model"]["text"]

    status, found = findings(MODEL, "--port", "0", "--max-model-len", "100000000")
    assert (status, found["fit"]["verdict"]) == (1, "problem")
    assert "--max-model-len" in found["fit"]["text"]


def test_both_commands_name_who_holds_a_card(tmp_path):
    stand_in = tmp_path / "nvidia-smi"
    stand_in.write_text(
        "#!/bin/sh\ncase $1 in\n"
        "  --query-gpu=*) echo '0, GPU-aa, Card, 580.65, 96000, 90000' ;;\n"
        f"  --query-compute-apps=*) echo 'GPU-aa, {os.getpid()}, 89000' ;;\n"
        "esac\n"
    )
    stand_in.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "GPU-aa"}
    _, found = findings("--port", "0", **environment)
    assert f"pid {os.getpid()} (" in found["GPU 0"]["text"]
    refusal = run("serve", MODEL, "--port", "0", "--device", "cuda", **environment)
    assert refusal.returncode == 1
    assert found["GPU 0"]["text"] in refusal.stderr
