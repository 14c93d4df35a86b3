"""The files of the ament package in deploy/ros, against the node's source."""

import re
from xml.etree import ElementTree

import pytest
import yaml

from clearpane.ros.settings import parse_settings
from testing.programs import REPOSITORY_ROOT

PACKAGE_DIRECTORY = REPOSITORY_ROOT / "deploy/ros"
NODE_SOURCE = "\n".join(path.read_text("utf-8") for path in (REPOSITORY_ROOT / "service/clearpane/ros").glob("*.py"))


@pytest.mark.parametrize("name", ["clearpane.rviz", "keepout.yaml", "nav2.yaml"])
def test_configuration_names_only_published_topics(name):
    text = yaml.safe_dump(yaml.safe_load((PACKAGE_DIRECTORY / name).read_text()))
    topics = set(re.findall(r"/clearpane/(\w+)", text))
    assert topics
    assert topics <= set(re.findall(r'"~/(\w+)"', NODE_SOURCE))


def test_manifest_lists_every_imported_message_package():
    dependencies = {each.text for each in ElementTree.parse(PACKAGE_DIRECTORY / "package.xml").iter("exec_depend")}
    assert set(re.findall(r"^from (\w+)\.msg import", NODE_SOURCE, re.M)) <= dependencies


def test_docs_name_every_parameter():
    docs = "".join((REPOSITORY_ROOT / "docs" / name).read_text("utf-8") for name in ("robots.md", "robot-map.md"))
    assert [name for name in parse_settings({}).to_parameters() if f"`{name}`" not in docs] == []
