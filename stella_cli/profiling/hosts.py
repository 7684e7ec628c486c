"""Addresses of devices: `ssh://[user@]host[:port]` and `adb://[serial]`."""

import re
from dataclasses import dataclass

from stella_cli.runtime.errors import InputError

# Nothing here can start with a dash or mean anything to a shell: ssh may put these into a ProxyCommand.
_SSH = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[\da-f]*:[\da-f:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>\d{1,5}))?/?",
    re.ASCII | re.IGNORECASE,
)
_ADB = re.compile(r"adb://(?P<name>\w[\w.:-]*)?/?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Host:
    transport: str  # "ssh" or "adb"
    name: str  # empty for the only device that adb sees
    user: str | None = None
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if self.transport == "ssh" and ":" in self.name else self.name
        return f"{self.transport}://{f'{self.user}@' if self.user else ''}{name}{f':{self.port}' if self.port else ''}"


def parse_host(address: str | None) -> Host | None:
    """None is this machine. An address without a scheme is taken as ssh."""
    if address is None:
        return None
    if match := _ADB.fullmatch(address.strip()):
        return Host("adb", match["name"] or "")
    if (match := _SSH.fullmatch(address.strip())) and 0 < int(match["port"] or 22) < 65536:
        return Host("ssh", match["name"] or match["ipv6"], match["user"], int(match["port"]) if match["port"] else None)
    raise InputError(
        "--host is not the address of a device.",  # not repeated, since it may hold a password
        "Write ssh://user@host, ssh://user@host:port, ssh://ALIAS from ~/.ssh/config, adb:// or adb://SERIAL.",
    )
