"""The address at which the containers of one Docker network reach this machine."""

import json
import subprocess
from ipaddress import ip_address

from stoker.model.errors import ConfigError


def gateway(network: str) -> str:
    """Return a bridge network's IPv4 gateway, creating the network if it does not exist."""
    if _network("inspect", network).returncode:
        _require(_network("create", network), f"create the network {network!r}")
    found = json.loads(_require(_network("inspect", network), f"inspect {network!r}"))[0]
    if found["Driver"] != "bridge":
        raise ConfigError(
            f"The Docker network {network!r} is not a bridge (its driver is {found['Driver']}), "
            "so listening on it could expose the stack. Give a new name, and it will be created."
        )
    for pool in found["IPAM"]["Config"] or ():
        if (address := pool.get("Gateway")) and ip_address(address).version == 4:
            return str(address)
    raise ConfigError(f"The Docker network {network!r} has no IPv4 gateway to listen on.")


def _network(verb: str, name: str) -> subprocess.CompletedProcess[str]:
    command = ["docker", "network", verb, "--", name]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    except FileNotFoundError:
        raise ConfigError(
            "--docker-network needs the docker command, which was not found."
        ) from None
    except subprocess.TimeoutExpired:
        raise ConfigError("Docker did not answer within 30 s.") from None


def _require(result: subprocess.CompletedProcess[str], doing: str) -> str:
    if result.returncode:
        raise ConfigError(f"Docker could not {doing}: {result.stderr.strip()}")
    return result.stdout
