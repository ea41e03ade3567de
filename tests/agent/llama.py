"""A real llama-server with a real vocabulary. Its weights are zeros: it counts, and says nothing."""

import contextlib
import json
import socket
import subprocess
import time
import urllib.request

from tests.support import need

SERVER = "/opt/agentguard-ci/llama/bin/llama-server"
_TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}
{% endfor %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
_WIDTH = 32


def _write_model(path):
    import gguf
    import numpy
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"), "rb") as file:
        tokenizer = json.load(file)["model"]
    words = sorted(tokenizer["vocab"], key=tokenizer["vocab"].get)
    model = gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": 1, "context_length": 4096, "attention.head_count": 1}
    for name, size in (sizes | {"embedding_length": _WIDTH, "feed_forward_length": _WIDTH}).items():
        model.add_uint32(f"llama.{name}", size)
    model.add_float32("llama.attention.layer_norm_rms_epsilon", 1e-5)
    model.add_string("tokenizer.ggml.model", "gpt2")
    model.add_string("tokenizer.ggml.pre", "smollm")
    model.add_array("tokenizer.ggml.tokens", words)
    model.add_array(
        "tokenizer.ggml.merges", [it if isinstance(it, str) else " ".join(it) for it in tokenizer["merges"]]
    )
    model.add_string("tokenizer.chat_template", _TEMPLATE)
    squares = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {"token_embd": (len(words), _WIDTH)} | {f"blk.0.{name}": (_WIDTH, _WIDTH) for name in squares}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (_WIDTH,))
    for name, shape in shapes.items():
        model.add_tensor(f"{name}.weight", numpy.zeros(shape, "float32"))
    for write in (model.write_header_to_file, model.write_kv_data_to_file, model.write_tensors_to_file):
        write()
    model.close()


def post(url, body):
    return json.load(
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, body and json.dumps(body).encode()
        )
    )


@contextlib.contextmanager
def llama_server(folder):
    """Yields its base URL. Its context holds 4,096 tokens."""
    need(SERVER)
    _write_model(folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 4096 -np 1 -t 1 --jinja".split()
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen([SERVER, "-m", folder / "model.gguf", *options], stdout=log, stderr=log)
    try:
        while True:
            assert server.poll() is None, (folder / "log").read_text()
            with contextlib.suppress(OSError):
                post(f"http://127.0.0.1:{port}/health", None)
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()
