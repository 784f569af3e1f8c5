"""Third-party servers for tests, bound to loopback with discovery, update checks and telemetry disabled."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from xml.sax.saxutils import quoteattr

import pytest


def require_executable(name):
    """Return the path of the executable `name`, or skip the test if it is not installed."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def run_background_process(command, log_path):
    """Run `command` for the duration of the block, appending its output to `log_path`."""
    with log_path.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(3)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def run_seaweedfs(directory, access_key, secret):
    """Run an S3 server whose only user has the credentials `access_key` and `secret`, and yield its URL."""
    user = {"name": "tests", "credentials": [{"accessKey": access_key, "secretKey": secret}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [user]}))
    components = ("master", "volume", "filer", "s3")
    port_options = [f"{component}.port{suffix}" for component in components for suffix in ("", ".grpc")]
    options = dict(zip(port_options, find_free_ports(len(port_options)), strict=True)) | {
        "dir": directory,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.raftHashicorp": "true",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 20,
        "volume.minFreeSpace": 0,
        "volume.preStopSeconds": 0,
        "s3": "true",
        "s3.config": directory / "s3.json",
        "s3.port.iceberg": 0,
    }
    command = [
        require_executable("weed"),
        f"-logdir={directory}",
        "server",
        *(f"-{key}={value}" for key, value in options.items()),
    ]
    with run_background_process(command, directory / "output"):
        yield f"http://127.0.0.1:{options['s3.port']}"


class SyncthingInstance:
    """A Syncthing instance that shares `folder` with one peer."""

    def __init__(self, home, folder, port):
        self.home, self.folder, self.port = home, folder, port
        executable = require_executable("syncthing")
        self._serve_command = [executable, "serve", f"--home={home}"]
        generate_command = [executable, "generate", f"--home={home}", "--no-default-folder", "--skip-port-probing"]
        subprocess.run(generate_command, check=True, capture_output=True)
        result = subprocess.run([*self._serve_command, "--device-id"], check=True, capture_output=True, text=True)
        self.id = result.stdout.strip()
        (folder / ".stfolder").mkdir(parents=True)

    def configure_peer(self, peer):
        """Write a configuration that connects this instance to `peer` only."""
        (self.home / "config.xml").write_text(f"""<configuration version="35">
  <folder id="helix" path={quoteattr(str(self.folder))} rescanIntervalS="1" fsWatcherEnabled="false">
    <device id="{self.id}"/><device id="{peer.id}"/><minDiskFree unit="%">0</minDiskFree>
  </folder>
  <device id="{self.id}"><address>tcp://127.0.0.1:{self.port}</address></device>
  <device id="{peer.id}"><address>tcp://127.0.0.1:{peer.port}</address></device>
  <gui enabled="false"><address>127.0.0.1:0</address></gui>
  <options>
    <listenAddress>tcp://127.0.0.1:{self.port}</listenAddress>
    <globalAnnounceEnabled>false</globalAnnounceEnabled>
    <localAnnounceEnabled>false</localAnnounceEnabled>
    <announceLANAddresses>false</announceLANAddresses>
    <relaysEnabled>false</relaysEnabled>
    <natEnabled>false</natEnabled>
    <stunKeepaliveStartS>0</stunKeepaliveStartS>
    <autoUpgradeIntervalH>0</autoUpgradeIntervalH>
    <urAccepted>-1</urAccepted>
    <crashReportingEnabled>false</crashReportingEnabled>
    <startBrowser>false</startBrowser>
    <reconnectionIntervalS>5</reconnectionIntervalS>
    <minHomeDiskFree unit="%">0</minHomeDiskFree>
  </options>
</configuration>
""")

    def run_server(self):
        """Return a context manager that runs the server."""
        flags = ["--no-browser", "--no-restart", "--no-upgrade", "--no-default-folder"]
        return run_background_process([*self._serve_command, *flags], self.home / "output")
