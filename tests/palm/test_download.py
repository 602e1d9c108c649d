"""Getting the networks' files. Two small stand-ins are served on the loopback address."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fastlbp.captures.palm import networks
from fastlbp.threads import thread_map
from tests.cli.running import refusal

FILES = {network.file: network.file.encode() * 500 for network in networks.NETWORKS}
STAND_INS = tuple(one._replace(sha256=hashlib.sha256(FILES[one.file]).hexdigest()) for one in networks.NETWORKS)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.on_request(name := self.path.lstrip("/"))
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(FILES[name])))
        self.end_headers()
        self.wfile.write(self.server.spoil(FILES[name]))

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The models' folder in an empty cache, with no FASTLBP_MODELS."""
    assert networks.ADDRESS.startswith("http://127.0.0.1:")
    monkeypatch.delenv("FASTLBP_MODELS")
    monkeypatch.setattr(networks, "NETWORKS", STAND_INS)
    monkeypatch.setattr(networks, "_cache_folder", lambda: tmp_path / "models")
    networks._contents.cache_clear()
    yield tmp_path / "models"
    networks._contents.cache_clear()


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.status, server.spoil = [], 200, bytes
        server.on_request = server.asked.append
        monkeypatch.setattr(networks, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def loaded():
    networks._contents.cache_clear()  # as in a new process
    return {network.file: networks.content_of(network) for network in STAND_INS}


def test_the_notice_comes_before_the_download(server, folder, caplog):
    notices = []
    server.on_request = lambda name: notices.append(caplog.text)
    assert loaded() == FILES
    assert all(words in notices[0] for words in (*FILES, networks.ADDRESS, "Apache", str(folder)))


def test_each_file_is_downloaded_once_and_again_if_it_is_damaged(server, folder):
    thread_map(networks.content_of, STAND_INS * 4, threads=4)
    assert loaded() == FILES and server.asked == list(FILES)
    (folder / STAND_INS[1].file).write_bytes(b"damaged")
    assert loaded() == FILES and server.asked[2:] == [STAND_INS[1].file]


@pytest.mark.parametrize(
    ("status", "spoil"),
    [(200, lambda data: data[:100]), (200, lambda data: data[::-1]), (404, bytes)],
    ids=["cut", "corrupted", "absent"],
)
def test_a_failed_transfer_leaves_nothing_and_can_be_repeated(server, folder, status, spoil):
    server.status, server.spoil = status, spoil
    with pytest.raises(OSError, match="could not be downloaded"):
        loaded()
    assert list(folder.iterdir()) == []
    server.status, server.spoil = 200, bytes
    assert loaded() == FILES


def test_offline_the_two_commands_are_given_and_no_image_is_blamed(hand_folder, folder):
    message = refusal("verify", hand_folder, "--roi", "photo", "--skip-bad")
    assert "pip download" in message and "mediapipe==0.10.21" in message and f'-d "{folder}"' in message
    assert ".png" not in message


def test_a_chosen_folder_is_only_read(server, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTLBP_MODELS", str(tmp_path))
    with pytest.raises(OSError, match=r"(?s)is missing.*pip download"):
        loaded()
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    assert loaded() == FILES
    (tmp_path / name).write_bytes(b"another version")
    with pytest.raises(OSError, match="is damaged"):
        loaded()
    assert server.asked == []
