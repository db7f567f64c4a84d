"""The two fields that pyproject.toml cannot state. colcon builds from CMakeLists.txt instead."""

from xml.etree import ElementTree

from setuptools import find_packages, setup

setup(
    version=ElementTree.parse("package.xml").findtext("version"),
    packages=[*find_packages(include=["rgbt_tracker_ros*"]), "rgbt_tracker_ros.config_files"],
)
