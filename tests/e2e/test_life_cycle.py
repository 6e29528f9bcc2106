"""Starting and stopping, with good and bad input."""

import shutil
from urllib.parse import urlsplit

import pytest
from serving import LLAMA, MODELS, StartError, serve

HELLO = [{"role": "user", "content": "Hello"}]


def failure_to_start(model, *flags, port=0):
    with pytest.raises(StartError) as failure, serve(model, *flags, port=port):
        pass
    assert failure.value.status == 1
    return failure.value.log.splitlines()[-1]


DAMAGE = {
    "missing": lambda shard: shard.unlink(),
    "short": lambda shard: shard.write_bytes(shard.read_bytes()[:-100]),
    "foreign": lambda shard: shutil.copyfile(LLAMA, shard),
    "not GGUF": lambda shard: shard.write_text("<html>Not found</html>"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_shard_is_named(tmp_path, damage):
    folder = shutil.copytree(MODELS / "glm5-tiny" / "split", tmp_path / "split")
    first, _, last = sorted(folder.iterdir())
    DAMAGE[damage](last)
    assert last.name in failure_to_start(first)


def test_an_unknown_architecture_is_named(tmp_path):
    model = tmp_path / "odd.gguf"
    model.write_bytes(LLAMA.read_bytes().replace(b"llama", b"yeti1"))
    message = failure_to_start(model)
    assert "odd.gguf" in message
    assert "yeti1" in message


def test_a_template_file_is_used_and_a_broken_one_named(tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("Q: {{ messages[0].content }}")
    with serve(LLAMA, "--chat-template", str(template)) as server:
        tokens = server.post("/tokenize", messages=HELLO)["tokens"]
        assert server.post("/detokenize", tokens=tokens)["prompt"] == "Q: Hello"
    template.write_text("{% if %}")
    assert "chat.jinja" in failure_to_start(LLAMA, "--chat-template", str(template))
    template.write_text("Not Found")
    assert "the user's message" in failure_to_start(LLAMA, "--chat-template", str(template))


def test_sigterm_during_a_stream_exits_cleanly_and_frees_the_port():
    with serve(LLAMA, "--shutdown-timeout", "0.1") as server:
        port = urlsplit(server.url).port
        assert f"127.0.0.1:{port}" in failure_to_start(LLAMA, port=port)
        with server.client.chat.completions.create(
            model=server.model, messages=HELLO, n=8, stream=True, extra_body={"ignore_eos": True}
        ) as stream:
            next(stream)
            server.process.terminate()
            assert server.process.wait(60) == 0
    with serve(LLAMA, port=port) as restarted:
        assert restarted.url == server.url
