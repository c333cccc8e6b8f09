"""Check the private names of Hydra and OmegaConf against the installed libraries."""

import re
from pathlib import Path

import pytest
import yaml
from hydra.core.global_hydra import GlobalHydra

from sweep.config import hydra_internals
from sweep.config.application import Application
from sweep.paths import CONF, PACKAGE


def test_only_one_file_imports_private_modules():
    private = re.compile(r"^\s*(from|import) (hydra|omegaconf)[\w.]*(\._| import _)", re.MULTILINE)
    users = [path for path in PACKAGE.rglob("*.py") if private.search(path.read_text())]
    assert users == [Path(hydra_internals.__file__).resolve()]


def test_the_sweeper_runs_without_the_global_hydra():
    hydra = Application([])._hydra
    compositions = hydra.run_sweeper("sweep", ["stop=count,time"])
    assert [one.config["stop"]["name"] for one in compositions] == ["count", "time"]
    assert not GlobalHydra.instance().is_initialized()


def test_the_quick_group_listing_matches_hydras_own():
    loader = Application([])._hydra.config_loader
    expected = sorted(path.stem for path in (CONF / "stop").glob("*.yaml"))
    assert (
        loader.get_group_options("stop") == loader.get_group_options("stop", config_name="sweep") == expected
    )


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        (["--hydra-help"], "--config-dir"),
        (["--cfg", "job", "--package", "stop"], "name: precision"),
        (["--info", "searchpath"], "pkg://hydra.conf"),
        (["--shell-completion", "query=bash"], "experiment="),
    ],
)
def test_each_info_flag_prints(flags, printed, capsys, monkeypatch, root_logger):
    monkeypatch.setenv("COMP_LINE", "sweep exper")
    assert Application(flags).handle_info_flags()
    assert printed in capsys.readouterr().out


def test_the_file_source_finds_files_and_parses_headers():
    source = hydra_internals.FileSource("main", f"file://{CONF}")
    assert source.file_path("stop/count") == CONF / "stop/count.yaml"
    assert source.parse_header("# @package _global_\nn: 1") == {"package": "_global_"}


def test_the_yaml_loader_rejects_duplicate_keys():
    with pytest.raises(yaml.YAMLError, match="duplicate key"):
        yaml.load("n: 1\nn: 2", hydra_internals.get_yaml_loader())
