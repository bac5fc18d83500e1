"""Tiny checkpoints with random weights, in each package's own format, and a Hub on loopback that serves files."""

import hashlib
import json
import threading
from contextlib import contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch


def tabicl(path, task_type, seed=0):
    from tabicl._model.tabicl import TabICL

    config = {"embed_dim": 8, "col_num_inds": 4, "row_num_cls": 2, "num_quantiles": 19, "zero_init": False}
    config |= {f"{stage}_{size}": n for stage in ("col", "row", "icl") for size, n in (("num_blocks", 1), ("nhead", 2))}
    config["max_classes"] = 10 if task_type == "classification" else 0
    torch.manual_seed(seed)
    torch.save({"config": config, "state_dict": TabICL(**config).state_dict()}, path)
    return str(path)


def tabpfn(path, task_type):
    from tabpfn.architectures.tabpfn_v2 import TabPFNV2Config, get_architecture

    is_classifier = task_type == "classification"
    config = TabPFNV2Config(emsize=16, nlayers=1, nhead=2, max_num_classes=10 * is_classifier, num_buckets=20)
    state = _randomised(get_architecture(config))
    if not is_classifier:
        state |= {"criterion.borders": torch.linspace(-3, 3, 21), "criterion.losses_per_bucket": torch.zeros(20)}
    torch.save({"config": asdict(config), "state_dict": state}, path)
    return str(path)


def tabdpt(path, task_type):
    from safetensors.torch import save_file
    from tabdpt.model import TabDPTModel

    same = {"enc_cell_dim": 8, "regression_bin_count": 9, "regression_bin_min": -3, "regression_bin_max": 3, "nhead": 2}
    same |= {"nlayers": 1, "y_encoder_dim": 8, "num_col_attn_layers": 1, "n_thinking_rows": 0}
    network = TabDPTModel(0, n_out=4, nhid=16, ninp=16, num_features=8, base_len=8, max_len=512, **same)
    sizes = {"max_num_classes": 4, "ff_dim": 16, "emsize": 16, "max_num_features": 8}
    sizes |= {"min_eval_context": 8, "max_eval_context": 512}
    config = {"model": same | sizes, "training": {"dropout": 0}, "env": {}}
    save_file(_randomised(network), path, {"cfg": json.dumps(config)})
    return str(path)


def kumo(path, task_type):
    from sdm.models import KumoTabular

    torch.save(_randomised(KumoTabular(task_type, "small", pretrained=False).models[task_type], 0.05), path)
    return str(path)


def _randomised(network, scale=0.3):
    """Layers that start at zero would hide the features."""
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data += scale * torch.randn_like(parameter)
    return network.state_dict()


@contextmanager
def hub(files, refusal=None):
    """Serve `files` by the ends of their paths, or refuse with a status and a code. Yield the URL and requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.command, self.path, self.headers["User-Agent"]))
            content = next((content for name, content in files.items() if self.path.endswith(name)), None)
            status, code = refusal or ((200, "") if content else (404, "EntryNotFound"))
            content = content if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
