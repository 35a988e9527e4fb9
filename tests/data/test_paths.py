import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from zoo.data.downloads import DOWNLOADS, Download
from zoo.data.paths import find_files
from zoo.errors import ZooError

CONTENTS = b"frames" * 1000


@pytest.fixture
def remote_file(tmp_path, monkeypatch):
    """Serve `public.npz` from a loopback HTTP server, and yield its path on disk."""
    (tmp_path / "web").mkdir()
    (tmp_path / "web/public.npz").write_bytes(CONTENTS)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "web")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/public.npz"
        monkeypatch.setitem(
            DOWNLOADS, "public.npz", Download(url, hashlib.sha256(CONTENTS).hexdigest())
        )
        monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "web/public.npz"
        server.shutdown()


def test_download_shows_progress_and_is_cached(remote_file, capsys):
    (path,) = find_files(["public"])
    assert path.read_bytes() == CONTENTS
    assert "100%" in capsys.readouterr().err
    remote_file.unlink()
    assert find_files(["public.npz"]) == [path]


def test_zoo_data_takes_precedence_over_download(remote_file, tmp_path, monkeypatch):
    local_file = tmp_path / "data/deep/public.npz"
    local_file.parent.mkdir(parents=True)
    local_file.touch()
    monkeypatch.setenv("ZOO_DATA", str(tmp_path / "data"))
    assert find_files(["public.npz"]) == [local_file]


@pytest.mark.parametrize(
    "corrupt_file", [lambda path: path.write_bytes(b"other"), lambda path: path.unlink()]
)
def test_failed_download_leaves_cache_empty(remote_file, tmp_path, corrupt_file):
    corrupt_file(remote_file)
    with pytest.raises(ZooError, match=r"public\.npz: could not be downloaded.*ZOO_DATA"):
        find_files(["public.npz"])
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_find_files_rejects_missing_file_and_directory(tmp_path):
    with pytest.raises(ZooError, match=r"nothing\.xyz: no such file"):
        find_files(["nothing.xyz"])
    with pytest.raises(ZooError, match="is a directory"):
        find_files([str(tmp_path)])


def test_find_files_rejects_ambiguous_name_in_zoo_data(tmp_path, monkeypatch):
    paths = [tmp_path / directory / "train.xyz" for directory in ("pbe", "scan")]
    for path in paths:
        path.parent.mkdir()
        path.touch()
    monkeypatch.setenv("ZOO_DATA", str(tmp_path))
    with pytest.raises(ZooError, match="matches 2 files") as error:
        find_files(["train.xyz"])
    assert all(str(path) in str(error.value) for path in paths)
    paths[1].unlink()
    monkeypatch.setenv("ZOO_DATA", os.pathsep.join([str(tmp_path), str(tmp_path / "pbe")]))
    assert find_files(["train.xyz"]) == paths[:1]
