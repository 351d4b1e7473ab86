"""Reads W&B's offline files back, and stands in for its server on loopback."""

import json
import re
import struct
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def records(path):
    """The records of a .wandb file, which is in LevelDB's log format."""
    content, position, whole = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(content):
        if (room := -position % BLOCK) and room < HEADER:
            position += room
            continue
        _, size, kind = struct.unpack_from("<IHB", content, position)
        position += HEADER + size
        whole += content[position - size : position]
        if kind in (1, 4):  # A whole record, or its last fragment.
            yield Record.FromString(whole)
            whole = b""


def read_parts(folder):
    """What each process logged for the run in `folder`, oldest first."""
    parts = []
    for path in folder.glob("wandb/*run-*/*.wandb"):
        kinds = defaultdict(list)
        for record in records(path):
            kind = record.WhichOneof("record_type")
            kinds[kind].append(getattr(record, kind))
        if not kinds["run"]:
            continue
        run = kinds["run"][0]
        parts.append(
            SimpleNamespace(
                run=run,
                files=path.parent / "files",
                kinds=kinds,
                config=_values(run.config.update),
                rows=[_values(row.item) for row in kinds["history"]],
                summary=_values(i for s in kinds["summary"] for i in s.update),
                exit_codes=[record.exit_code for record in kinds["exit"]],
            )
        )
    return sorted(parts, key=lambda part: part.run.start_time.ToNanoseconds())


def _values(items):
    return {i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in items}


def serve(monkeypatch, tmp_path):
    """A fixture: W&B knows only this address, and no key of the user's."""
    stand_in = Server()
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("WANDB_BASE_URL", stand_in.url)
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    yield stand_in
    stand_in.shutdown()
    stand_in.server_close()


class Server(ThreadingHTTPServer):
    """As much of W&B's API as uploads need. `down` makes it answer 503."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.down = False
        self.requests, self.views = [], []
        self.history = defaultdict(dict)  # run id -> line number -> row
        self.runs = {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def stream(self, run_id, body):
        if chunk := (body.get("files") or {}).get("wandb-history.jsonl"):
            lines = enumerate(map(json.loads, chunk["content"]), chunk["offset"])
            self.history[run_id].update(lines)
        return {}

    def graphql(self, query, given):
        name = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        self.requests.append(name)
        if name == "UpsertBucket":
            self.runs.setdefault(given["name"], {}).update(
                {key: value for key, value in given.items() if value}
            )
            return {"upsertBucket": {"bucket": self._run(given["name"])}}
        if name == "RunResumeStatus":
            return {"model": {"bucket": self._run(given["name"])}}
        if name == "CreateRunFiles":
            return {"createRunFiles": {"runID": "", "uploadHeaders": [], "files": []}}
        if name == "CreateArtifact":  # As if the server had the table already.
            return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED"}}}
        if name.startswith("UpsertView"):
            self.views.append(given)
            return {"upsertView": {"view": {"id": "view", "name": given["name"]}}}
        return {"viewer": {"id": "me", "entity": "team", "username": "me"}}

    def _run(self, run_id):
        if run_id not in self.runs:
            return None
        run, rows = self.runs[run_id], self.history[run_id]
        return {
            "id": run_id,
            "name": run_id,
            "project": {"name": run["project"], "entity": {"name": "team"}},
            "config": run.get("config", "{}"),
            "wandbConfig": '{"t": 1}',
            "historyLineCount": len(rows),
            "historyTail": json.dumps([json.dumps(r) for r in [*rows.values()][-1:]]),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "eventsTail": "[]",
            "summaryMetrics": "{}",
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server, answer = self.server, {}
        server.requests.append(self.path)
        if not server.down and self.path == "/graphql":
            body = json.loads(content)
            answer = {"data": server.graphql(body["query"], body.get("variables"))}
        elif not server.down and self.path.endswith("/file_stream"):
            answer = server.stream(self.path.split("/")[-2], json.loads(content))
        self.send_response(503 if server.down else 200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass
