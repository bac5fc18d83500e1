"""A small OpenML and UCI on loopback, whose replies can go wrong."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd

API = "/api/v1/json"


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.closing = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


class Handler(BaseHTTPRequestHandler):
    """`server.faults[path]` has the next requests' fates: `stall`, `cut`, `unsized`, a body, or (status, body)."""

    def do_GET(self):
        self.server.log.append(self.path)
        body = self.server.routes.get(self.path)
        status, body = (404, b"<html>Not found</html>") if body is None else (200, body)
        fault, etag = (self.server.faults.get(self.path) or [None]).pop(0), hashlib.md5(body).hexdigest()
        if fault == "stall":
            self.server.closing.wait(30)
            return
        status, body = fault if isinstance(fault, tuple) else (status, fault if isinstance(fault, bytes) else body)
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "ETag": f'"{etag}"',
            "Retry-After": int(status == 429),
        }.items():
            if not (fault == "unsized" and name == "Content-Length"):
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *args):
        pass


def rows(n=40, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(n),
            "x": np.where(np.arange(n) % 10 == 3, np.nan, rng.normal(size=n).round(3)),
            "code": pd.Categorical(rng.choice([10, 2], n), [10, 2]),
            "y": rng.normal(size=n).round(3),
        }
    )


def add_openml(server, number, name, frame):
    """Data set and regression task `number`. Of its 4 folds, fold k tests the rows k, k + 4 and so on."""
    header = "@attribute id numeric\n@attribute x numeric\n@attribute code {10,2}\n@attribute y numeric\n@data\n"
    arff = (header + frame.to_csv(index=False, header=False, na_rep="?")).encode()
    splits = "@attribute type {TRAIN,TEST}\n" + "".join(
        f"@attribute {n} numeric\n" for n in ("rowid", "repeat", "fold")
    )
    splits += "@data\n" + "".join(
        f"{'TEST' if i % 4 == k else 'TRAIN'},{i},0,{k}\n" for k in range(4) for i in frame.index
    )
    description = {
        "name": name,
        "version": 2,
        "licence": "CC0",
        "default_target_attribute": "y",
        "row_id_attribute": "id",
    }
    description |= {"url": f"{server.url}/{number}.arff", "parquet_url": f"{server.url}/{number}.pq"}
    features = [{"name": column, "data_type": "numeric"} for column in ("id", "x", "y")]
    procedure = {
        "data_splits_url": f"{server.url}/{number}.splits",
        "parameter": {"name": "number_folds", "value": "4"},
    }
    inputs = [
        {"name": "source_data", "data_set": {"data_set_id": str(number), "target_feature": "y"}},
        {"name": "estimation_procedure", "estimation_procedure": procedure},
    ]
    replies = {
        f"data/{number}": {"data_set_description": description | {"md5_checksum": hashlib.md5(arff).hexdigest()}},
        f"data/features/{number}": {
            "data_features": {
                "feature": [*features, {"name": "code", "data_type": "nominal", "nominal_value": ["10", "2"]}]
            }
        },
        f"task/{number}": {"task": {"task_type_id": "2", "input": inputs}},
    }
    server.routes |= {f"{API}/{route}": json.dumps(reply).encode() for route, reply in replies.items()}
    server.routes |= {
        f"/{number}.arff": arff,
        f"/{number}.pq": frame.to_parquet(),
        f"/{number}.splits": splits.encode(),
    }


def add_suite(server, number, task_ids):
    server.routes[f"{API}/study/{number}"] = json.dumps({"study": {"tasks": {"task_id": task_ids}}}).encode()


def add_uci(server, number, frame):
    variables = [{"name": "code", "role": "Feature", "type": "Categorical"}, {"name": "id", "role": "ID"}]
    about = {"name": f"Set {number}", "data_url": f"{server.url}/{number}.csv", "tasks": ["Regression"]}
    about |= {"target_col": ["y"], "num_instances": len(frame), "variables": variables}
    server.routes[f"/api/dataset?id={number}"] = json.dumps({"status": 200, "data": about}).encode()
    server.routes[f"/{number}.csv"] = frame.to_csv(index=False).encode()
