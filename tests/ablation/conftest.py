import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def postgres():
    """The URL of a PostgreSQL server that is started for these tests alone."""
    installed = [
        shutil.which("initdb"),
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
    ]
    initdb = next(filter(None, installed), None)
    if initdb is None:
        assert os.environ.get("CI") != "true", "CI needs PostgreSQL"
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        call("initdb", "-U", "fgvc", "-A", "trust", "-E", "UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        call("pg_ctl", "-o", options, "-l", "log", "-w", "start")
        yield f"postgresql://fgvc:s3cret@127.0.0.1:{port}/postgres"
        call("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["file", "postgres"])
def storage(request):
    return request.getfixturevalue("postgres") if request.param == "postgres" else None
