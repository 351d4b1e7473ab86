import hashlib
import io
import resource
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from fgvc_lightning.cli.main import main
from fgvc_lightning.data import download
from tests import fakes


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        content = server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        start = start if server.resumes else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        if start:
            whole = len(content)
            self.send_header("Content-Range", f"bytes {start}-{whole - 1}/{whole}")
        self.end_headers()
        self.wfile.write(content[start:])

    def log_message(self, *_):
        pass


def packed(folder, names):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name in names:
            tar.add(folder / name, name)
    return content.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for every source, with fakes and their checksums."""
    fakes.cub(tmp_path / "CUB_200_2011")
    fakes.nabirds(tmp_path / "nabirds")
    fakes.aircraft(tmp_path / "fgvc-aircraft-2013b")
    fakes.dogs(tmp_path)
    (tmp_path / "attributes.txt").touch()
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.starts, server.resumes = [], True
    server.files = {
        "CUB_200_2011.tgz": packed(tmp_path, ["CUB_200_2011", "attributes.txt"]),
        "nabirds.tar.gz": packed(tmp_path, ["nabirds"]),
        "fgvc-aircraft-2013b.tar.gz": packed(tmp_path, ["fgvc-aircraft-2013b"]),
        "images.tar": packed(tmp_path, ["Images"]),
        "lists.tar": packed(tmp_path, ["train_list.mat", "test_list.mat"]),
    }

    def served(archive):
        checksum = f"sha256:{hashlib.sha256(server.files[archive.name]).hexdigest()}"
        return download.Archive(f"{server.url}/{archive.name}", (checksum,))

    for name, source in download.SOURCES.items():
        local = source._replace(
            archives=[*map(served, source.archives)], gigabytes=0.01
        )
        monkeypatch.setitem(download.SOURCES, name, local)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def fetch(name, out, *options):
    return main(["data", "download", name, str(out), *options])


@pytest.mark.parametrize("name", ["cub", "dogs", "aircraft"])
def test_a_download_gives_a_dataset_and_happens_once(server, out, capsys, name):
    assert fetch(name, out) == 0
    assert "12 training and 6 test photos" in capsys.readouterr().out
    server.starts.clear()
    assert fetch(name, out) == 0
    assert server.starts == []


@pytest.mark.parametrize("resumes", [True, False])
def test_a_cut_download_resumes(server, out, resumes):
    server.resumes = resumes
    (out / "CUB_200_2011.tgz.partial").write_bytes(
        server.files["CUB_200_2011.tgz"][:900]
    )
    assert fetch("cub", out) == 0
    assert server.starts == [900]


def test_a_dead_link_and_a_mirror(server, out, capsys):
    server.files["copy/CUB_200_2011.tgz"] = server.files.pop("CUB_200_2011.tgz")
    assert fetch("cub", out) == 1
    assert "404" in capsys.readouterr().err
    assert fetch("cub", out, "--mirror", f"{server.url}/copy/") == 0


def test_a_wrong_checksum_unpacks_nothing(server, out, capsys):
    server.files["CUB_200_2011.tgz"] = server.files["nabirds.tar.gz"]
    assert fetch("cub", out) == 1
    assert "wrong checksum" in capsys.readouterr().err
    assert not list(out.glob("[!.]*"))


def test_consent_and_dead_links_get_instructions(server, out, capsys):
    assert fetch("cars", out) == fetch("nabirds", out) == 2
    message = capsys.readouterr().err
    assert "links are dead" in message and "Accept its terms" in message
    (out / "nabirds.tar.gz").write_bytes(b"the user's own file")
    assert fetch("nabirds", out) == 2
    assert (out / "nabirds.tar.gz").read_bytes() == b"the user's own file"
    (out / "nabirds.tar.gz").write_bytes(server.files["nabirds.tar.gz"])
    assert fetch("nabirds", out) == 0
    assert server.starts == []


@pytest.mark.parametrize(
    ("name", "link"), [("../outside", ""), ("{}/outside", ""), ("outside", "..")]
)
def test_an_archive_cannot_leave_its_folder(tmp_path, out, name, link):
    member = tarfile.TarInfo(name.format(tmp_path))
    member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
    with tarfile.open(tmp_path / "bad.tar", "w") as tar:
        tar.addfile(member)
    script = (
        "import sys; from fgvc_lightning.data.download import unpack, Path;"
        "unpack(*map(Path, sys.argv[1:]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "bad.tar", out],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (300 << 20,) * 2),
    )
    assert "UserError: refused to unpack" in done.stderr
    assert not list(tmp_path.rglob("outside"))


def test_a_python_without_tar_filters_unpacks(server, out, monkeypatch):
    for name in ("data_filter", "AbsolutePathError"):
        monkeypatch.delattr(tarfile, name, raising=False)
    assert fetch("cub", out) == 0
