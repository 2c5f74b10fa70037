"""Stand-ins for S3, Google Cloud Storage and Azure on the loopback address. No client keeps its default endpoint."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from uuid import uuid4

import fsspec
import pytest

from tests.conftest import unavailable

AZURITE = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
AZURE_KEY = "ZHVtbXktczNjcmV0"


@contextmanager
def serving(folder, program, *arguments, host_flag="-H", port_flag="--port"):
    programs = os.environ.get("ONEROW_TEST_SERVERS", "")
    path = shutil.which(program, path=os.pathsep.join([programs, os.path.join(programs, "../node_modules/.bin")]))
    if path is None:
        unavailable(f"{program} is not installed; run python3 tasks.py test --engine s3")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [path, *arguments, host_flag, "127.0.0.1", port_flag, str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                assert server.poll() is None, f"{program} did not start"
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="session", autouse=True)
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    os.environ["AZURITE_ACCOUNTS"] = f"lake:{AZURE_KEY}"
    with (
        serving(folder, "moto_server") as s3,
        serving(folder, "gcp-storage-emulator", "start", "--in-memory") as gs,
        serving(folder, "azurite-blob", *AZURITE, host_flag="--blobHost", port_flag="--blobPort") as azure,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_"))]:
            patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": s3,
            "AWS_ACCESS_KEY_ID": "dummy-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-s3cret",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AZURE_STORAGE_CONNECTION_STRING": f"AccountName=lake;AccountKey={AZURE_KEY};BlobEndpoint={azure}/lake",
            "STORAGE_EMULATOR_HOST": gs,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # gRPC, which the emulator does not speak
            "NO_GCE_CHECK": "true",
            "DO_NOT_TRACK": "1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": s3})
        for protocol in ("gs", "gcs"):
            patch.setitem(fsspec.config.conf, protocol, {"endpoint_url": gs, "token": "anon", "project": "test"})
        yield


class Bucket:
    def __init__(self, scheme):
        self.store = fsspec.filesystem(scheme, use_listings_cache=False)
        self.name = f"b{uuid4().hex[:12]}"
        self.url = f"{scheme}://{self.name}"
        self.store.mkdir(self.name)

    def __truediv__(self, key):
        return f"{self.url}/{key}"

    def put(self, key, content):
        self.store.pipe_file(self / key, content.encode() if isinstance(content, str) else content)
        return self / key

    def get(self, key):
        return self.store.cat_file(self / key)

    def names(self):
        return sorted(name.partition("/")[2] for name in self.store.find(self.name))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def s3():
    return Bucket("s3")


@pytest.fixture
def azure():
    return Bucket("az")


@pytest.fixture(params=["s3", "gs", "az"])
def bucket(request):
    return Bucket(request.param)
