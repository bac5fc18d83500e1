"""Runs inside pytabkit's own environment: `import_with_pytabkit.py STORE SERVER OPTIONS_AS_JSON TASK_ID...`."""

import json
import os
import sys
import tempfile

os.environ["HOME"] = os.environ["XDG_CONFIG_HOME"] = os.environ["XDG_CACHE_HOME"] = home = tempfile.mkdtemp()
os.environ["OPENML_SKIP_PARQUET"] = "true"  # its client for that expects a real object store

import openml
from pytabkit.bench.data.import_tasks import import_openml
from pytabkit.bench.data.paths import Paths

store, server, options, *task_ids = sys.argv[1:]
openml.config.server = f"{server}/api/v1/xml"
import_openml(list(map(int, task_ids)), "theirs", Paths(store), home, **json.loads(options))
