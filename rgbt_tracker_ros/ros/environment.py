"""The paths of the installed package, and the environment variables that configure DDS."""

from __future__ import annotations

import logging
import os
import shutil
import socket
from pathlib import Path
from xml.etree import ElementTree

from ament_index_python.packages import PackageNotFoundError, get_package_prefix, get_package_share_directory

log = logging.getLogger(__name__)

PACKAGE = "rgbt_tracker_ros"

_PROFILE = "large_images.xml"
_LOCALHOST_PROFILE = "large_images_localhost.xml"
_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
_DISTRIBUTION = os.environ.get("ROS_DISTRO", "jazzy")
_SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
_SHARED_MEMORY_OVERHEAD_BYTES = 2 * 2**20
"""The shared memory that Fast DDS needs in a process besides its segment."""
_PRIVATE_DOMAINS = range(50, 102)
"""Above 101, DDS's ports clash with Linux's ephemeral ones."""
_reservations: list[socket.socket] = []


def get_executable_path(name: str) -> str:
    """Return the installed path of this package's executable `name`."""
    try:
        return str(Path(get_package_prefix(PACKAGE), "lib", PACKAGE, name))
    except PackageNotFoundError:
        raise ImportError(f"{PACKAGE} is not among the sourced ROS packages", name=PACKAGE) from None


def get_config_path(name: str) -> Path:
    """Return the installed path of the file `name` in config/."""
    return Path(get_package_share_directory(PACKAGE), "config", name)


def get_dds_environment() -> dict[str, str]:
    """Return the variable that selects the Fast DDS profile for large images, unless the user has set transports."""
    # The profile disables the built-in transports, and therefore FASTDDS_BUILTIN_TRANSPORTS.
    if any(map(os.environ.get, (*_PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"))):
        return {}
    return {_PROFILE_VARIABLES[_DISTRIBUTION >= "kilted"]: str(get_config_path(get_dds_profile_name()))}


def get_dds_profile_name() -> str:
    """Return the name of the profile for large images. On Humble, the default one would bypass ROS_LOCALHOST_ONLY."""
    return _LOCALHOST_PROFILE if _DISTRIBUTION == "humble" and os.environ.get("ROS_LOCALHOST_ONLY") == "1" else _PROFILE


def check_shared_memory() -> None:
    """Warn if this process uses the profile for large images, and /dev/shm has no space for its segment."""
    profiles = [Path(os.environ.get(variable, "")) for variable in _PROFILE_VARIABLES]
    if (
        not any(path.name in (_PROFILE, _LOCALHOST_PROFILE) for path in profiles)
        or not _SHARED_MEMORY_DIRECTORY.is_dir()
    ):
        return
    required_bytes = (
        int(ElementTree.parse(get_config_path(_PROFILE)).findtext(".//{*}segment_size", "0"))
        + _SHARED_MEMORY_OVERHEAD_BYTES
    )
    free_bytes = shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free
    if free_bytes < required_bytes:
        log.warning(
            "%s has %d MiB free, and Fast DDS needs %d MiB here, so large images may be lost. "
            "Start Docker with --shm-size=1g or --ipc=host, or run `fastdds shm clean`",
            _SHARED_MEMORY_DIRECTORY,
            free_bytes >> 20,
            required_bytes >> 20,
        )


def isolate_dds_domain() -> None:
    """Restrict this process and its children to localhost, in a private DDS domain."""
    if _DISTRIBUTION == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    for variable in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", *_PROFILE_VARIABLES):
        os.environ.pop(variable, None)
    os.environ["ROS_DOMAIN_ID"] = str(reserve_domain_id())
    os.environ.update(get_dds_environment())


def reserve_domain_id() -> int:
    """Return a domain id other than the user's, which no other caller gets until this process exits.

    The reservation is a name in Linux's abstract socket namespace. It is atomic, is visible to exactly the processes
    that share the loopback interface, and is released however the process exits.
    """
    domains = [domain for domain in _PRIVATE_DOMAINS if str(domain) != os.environ.get("ROS_DOMAIN_ID")]
    start_index = os.getpid() % len(domains)
    for domain in domains[start_index:] + domains[:start_index]:
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0{PACKAGE}/domain/{domain}")
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return domain
    raise OSError(f"all DDS domains from {domains[0]} to {domains[-1]} are reserved by other demos or tests")
