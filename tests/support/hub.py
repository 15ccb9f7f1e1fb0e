"""A stand-in for the Hugging Face Hub, on loopback."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # (id, revision) -> {file name: bytes}
        self.commits = {}  # for a revision that is a commit itself
        self.requests = 0
        self.gated = set()
        self.claimed_sizes = {}
        self.broken_files = set()  # their downloads break off halfway
        self.served_instead = {}  # file name -> other bytes than its checksum says
        self.downloads = []
        self.on_download = lambda name: None
        self.spaces = {}  # name -> {"settings": as created, "files": {name: bytes}}
        self.large_files = {}  # by their digests
        self.may_send_weights = threading.Event()
        self.may_send_weights.set()

    def publish(self, repository, folder, revision="main", **more_files):
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.repositories[repository, revision] = files | more_files

    def stop(self):
        self.may_send_weights.set()
        self.shutdown()
        self.server_close()


def _checksum(name, content):
    """As on the Hub: SHA-256 for weights, and Git's hash for the rest."""
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests += 1
        if path.startswith("/api/spaces/"):
            return self._about_a_space(*re.fullmatch(r"/api/spaces/([^/]+/[^/]+)(.*)", path).groups())
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", path)
        match = listing or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        repository, revision = (match[1], match[2] or "main") if match else (None, None)
        if all(name != repository for name, _ in hub.repositories):
            return self._send(404, error="RepoNotFound")
        if (repository, revision) not in hub.repositories:
            return self._send(404, error="RevisionNotFound")
        files, commit = hub.repositories[repository, revision], self._commit(repository, revision)
        if listing:
            siblings = [
                {"rfilename": name, "size": hub.claimed_sizes.get(name, len(data))} for name, data in files.items()
            ]
            return self._send(200, json.dumps({"id": repository, "sha": commit, "siblings": siblings}).encode())
        if repository in hub.gated:
            return self._send(401, error="GatedRepo")
        name = match[3]
        if name not in files:
            return self._send(404, error="EntryNotFound")
        if self.command == "GET":
            hub.downloads.append(name)
            hub.on_download(name)
            if name.endswith(".safetensors"):
                hub.may_send_weights.wait(30)
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_checksum(name, files[name])}"'}
        self._send(200, hub.served_instead.get(name, files[name]), headers, whole=name not in hub.broken_files)

    do_HEAD = do_GET  # noqa: N815

    def do_PUT(self):
        if found := re.fullmatch(r"/api/spaces/(.+)/settings", self.path):
            self.server.spaces[found[1]]["settings"] |= json.loads(self._body())
            return self._json({})
        self.server.large_files[self.path[1:]] = self._body()
        self._send(200)

    def do_POST(self):
        hub, body, path = self.server, self._body(), self.path.partition("?")[0]
        if path == "/api/validate-yaml":
            return self._json({"errors": [], "warnings": []})
        if self.headers["Authorization"] != "Bearer hf_good":
            return self._send(401)
        if path == "/api/repos/create":
            settings = json.loads(body)
            name = f"{settings['organization']}/{settings['name']}"
            if settings.get("hardware") != "zero-a10g":  # the account is a free one
                return self._send(402)
            hub.spaces[name] = {"settings": settings, "files": {}}
            return self._json({"url": f"{hub.url}/spaces/{name}"})
        if path.endswith("/info/lfs/objects/batch"):
            wanted = json.loads(body)["objects"]
            objects = [file | {"actions": {"upload": {"href": f"{hub.url}/{file['oid']}"}}} for file in wanted]
            return self._json({"transfer": "basic", "objects": objects})
        name, action = re.fullmatch(r"/api/spaces/([^/]+/[^/]+)/(preupload|commit)/main", path).groups()
        if action == "preupload":
            modes = {file["path"]: "lfs" if file["size"] > 10**5 else "regular" for file in json.loads(body)["files"]}
            return self._json(
                {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}
            )
        files = hub.spaces[name]["files"]
        for kind, value in ((line["key"], line["value"]) for line in map(json.loads, body.splitlines())):
            if kind == "deletedFile":
                del files[value["path"]]
            elif kind != "header":
                files[value["path"]] = (
                    hub.large_files[value["oid"]] if kind == "lfsFile" else base64.b64decode(value["content"])
                )
        self._json({"commitUrl": f"{hub.url}/spaces/{name}/commit/{'a' * 40}", "commitOid": "a" * 40})

    def _commit(self, repository, revision):
        if commit := self.server.commits.get((repository, revision)):
            return commit
        return hashlib.sha1(repr((revision, self.server.repositories[repository, revision])).encode()).hexdigest()

    def _about_a_space(self, name, rest):
        if name not in self.server.spaces:
            return self._send(404, error="RepoNotFound")
        files = self.server.spaces[name]["files"]
        tree = [{"type": "file", "path": path, "size": len(data), "oid": "b" * 40} for path, data in files.items()]
        private = self.server.spaces[name]["settings"].get("visibility") == "private"
        self._json(tree if rest.startswith("/tree/") else {"id": name, "sha": "a" * 40, "private": private})

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _json(self, content):
        self._send(200, json.dumps(content).encode())

    def _send(self, status, body=b"", headers=None, error="", whole=True):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Error-Code": error, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body if whole else body[: len(body) // 2])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = MockHub()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "hub-assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    yield server
    server.stop()
