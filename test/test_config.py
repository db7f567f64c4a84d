import codecs
from dataclasses import dataclass

import numpy as np
import pytest
import yaml

from rgbt_tracker_ros.config.loading import list_presets, load_settings
from rgbt_tracker_ros.config.retired import RETIRED
from rgbt_tracker_ros.config.schema import Settings
from rgbt_tracker_ros.core.errors import InputError
from rgbt_tracker_ros.core.parameters import apply_overrides, list_parameters, parameter


@pytest.fixture
def load_content(tmp_path):
    def load_content(content, node=None):
        (tmp_path / "custom.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(tmp_path / "custom.yaml", node=node)

    return load_content


def test_the_default_preset_equals_the_defaults():
    assert load_settings(list_presets()["default"]) == Settings()


def test_the_paper_presets_have_the_published_values_and_disable_the_shell():
    jcda, mcft = load_settings("jcda_invsr_paper"), load_settings("mcft_paper")
    assert (jcda.jcda_invsr.positives, jcda.jcda_invsr.negatives, jcda.jcda_invsr.particles.candidates) == (
        200,
        100,
        600,
    )
    assert (mcft.mcft.target_atoms, mcft.mcft.sparsity, mcft.mcft.coupling) == (200, 0.5, 1e-6)
    assert not any(value for settings in (jcda, mcft) for _, value in list_parameters(settings.shell).values())


@pytest.mark.parametrize(
    "content",
    [
        "/**:\n  ros__parameters:\n    seed: 3\n    mcft: {coupling: 1e-6}\n    use_sim_time: true\n",
        "robot:\r\n  rgbt_tracker:\r\n    ros__parameters:\r\n      seed: 3.0\r\n      mcft.coupling: 0.000001\r\n",
        "/**: {ros__parameters: {seed: 1, mcft.coupling: 1.0e-6}}\n/a/rgbt_tracker: {ros__parameters: {seed: 3}}\n"
        "planner: {ros__parameters: {speed: 2}}\n",
        "renamed: {ros__parameters: {seed: 3, mcft.coupling: 1.0e-6}}",
        "/robot/**: {ros__parameters: {seed: 3, mcft.coupling: 1.0e-6}}",
        "/**: {ros__parameters: {mcft: {coupling: 1e-6}, seed: 1, mcft: {}}}\n/**: {ros__parameters: {seed: 3}}",
        "---\nseed: 3\n---\nmcft.coupling: 1e-6\n",
        "/**: {ros__parameters: {seed: 3, mcft.coupling: 1e-6, robot_name: a, speed: 2, built: 2027-13-01,\n"
        "  base_frame: b, odom_frame: o, frame_id: f, tf_prefix: t, publish_rate: 5, qos_overrides: {/tf: {}}}}\n"
        "usb_cam: {ros__parameters: {framerate: 30, seed: 9}}",
        codecs.BOM_UTF8 + b"# a title\n\nseed: 3\nmcft:\n  coupling: 1E-6\n",
        "seed: 3\nmcft.coupling: 1e-6".encode("utf-16"),
    ],
)
def test_equivalent_files_give_the_same_settings(load_content, content):
    assert load_content(content) == apply_overrides(Settings(), {"seed": 3, "mcft.coupling": 1e-6})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("mcft: {sparsty: 0.1}", "unknown parameter 'mcft.sparsty'; did you mean 'mcft.sparsity'"),
        ("coast_timeout: -1", "coast_timeout must be from 0 to 3600"),
        ("coast_timeout: .nan", "finite number"),
        ("seed: " + "9" * 400, "seed must be from"),
        ("seed: 1.5", "whole number"),
        ("tracker: kcf", "one of jcda_invsr, mcft, dcf"),
        ("shell.search: 1", "true or false"),
        ("initial_box: [1, 2, 3]", "list of 4 numbers"),
        ("seed: [", "not valid YAML"),
        ("seed: 2027-13-01", "not valid YAML"),
        ("seed: !!bool 7", "not valid YAML"),
        ("seed: !!float ''", "not valid YAML"),
        ("seed: !!timestamp x", "not valid YAML"),
        ("- seed", "name: value"),
        ("a: &a {b: *a}", "alias"),
        ("a: {ros__parameters: {seed: 1}}\nb: {ros__parameters: {seed: 2}}", "parameters for /a, /b"),
        ("/**: {ros__parameters: {coast_timout: 1}}", "did you mean 'coast_timeout'"),
        ("/**: {ros__parameters: {Seed: 1}}", "did you mean 'seed'"),
        ("/**: {ros__parameters: {tarcker: dcf}}", "did you mean 'tracker'"),
        ("rgbt_tracker: {ros__parameters: {robot_name: a}}", "unknown parameter 'robot_name'"),
        ("/**/rgbt_tracker: {ros__parameters: {robot_name: a}}", "unknown parameter 'robot_name'"),
        ("#" * 2**21, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_rejects_an_invalid_file_with_its_name_and_the_cause(load_content, content, cause):
    with pytest.raises(InputError, match=f"custom.yaml.*{cause}"):
        load_content(content)


ROBOT_FILE = """
/**: {ros__parameters: {seed: 1}}
/front/rgbt_tracker: {ros__parameters: {seed: 2}}
rear: {rgbt_tracker: {ros__parameters: {seed: 3}}}
/**/rear_tracker: {ros__parameters: {seed: 4}}
/*/side: {ros__parameters: {seed: 5}}
"""


@pytest.mark.parametrize(
    ("node", "seed"),
    [
        ("/rgbt_tracker", 1),
        ("/front/rgbt_tracker", 2),
        ("/rear/rgbt_tracker", 3),
        ("/rear_tracker", 4),
        ("/a/b/rear_tracker", 4),
        ("/a/side", 5),
        ("/a/b/side", 1),
    ],
)
def test_sections_are_matched_by_the_nodes_full_name(load_content, tmp_path, node, seed):
    assert load_content(ROBOT_FILE, node).seed == seed
    assert load_settings(f"{tmp_path}/custom.yaml:{node}").seed == seed


@pytest.mark.parametrize("node", [None, "/rgbt_tracker"])
def test_another_nodes_section_is_skipped_with_a_warning(load_content, caplog, node):
    assert load_content("usb_cam: {ros__parameters: {framerate: 30, autostart: false}}", node) == Settings()
    assert "has no section for /rgbt_tracker" in caplog.text


def test_a_repeated_group_is_merged(load_content):
    settings = load_content(
        "/**:\n  ros__parameters:\n    rgb:\n      field_of_view: 1.0\n    rgb:\n      frame_id: eye\n"
    )
    assert (settings.rgb.field_of_view, settings.rgb.frame_id) == (1, "eye")


def test_a_retired_parameter_is_accepted_with_one_warning(load_content, caplog, monkeypatch):
    monkeypatch.setitem(RETIRED, "shell.example", "it is an example")
    assert not RETIRED.keys() & list_parameters(Settings()).keys()
    for name, reason in RETIRED.items():
        caplog.clear()
        assert (
            load_content(f"/**: {{ros__parameters: {{{name}: false}}}}") == load_settings(None, {name: 3}) == Settings()
        )
        assert caplog.messages == [f"The parameter {name} is retired and has no effect: {reason}"] * 2


@pytest.mark.parametrize(("value", "expected"), [(True, "yes"), (False, "no"), ("True", "yes"), ("auto", "auto")])
def test_a_choice_of_yes_and_no_takes_yamls_booleans(value, expected):
    @dataclass(frozen=True)
    class Example:
        choice: str = parameter("auto", "", choices=("auto", "yes", "no"))

    assert apply_overrides(Example(), {"choice": value}).choice == expected


@pytest.fixture
def base_file(tmp_path):
    path = tmp_path / "base.yaml"
    path.write_text("tracker: mcft\nseed: 7\ncoast_timeout: 9\n")
    return path


def test_a_later_file_overrides_with_a_value_that_equals_the_default(base_file, tmp_path):
    (tmp_path / "later.yaml").write_text(f"seed: {Settings().seed}\n")
    assert load_settings([base_file, tmp_path / "later.yaml"]).seed == Settings().seed


def test_a_later_file_keeps_the_keys_that_it_does_not_contain(base_file, tmp_path):
    (tmp_path / "later.yaml").write_text("seed: 8\n")
    expected = load_settings("mcft", {"seed": 8, "coast_timeout": 9})
    assert load_settings([base_file, tmp_path / "later.yaml"]) == expected


def test_a_tracker_name_after_a_file_sets_only_the_tracker(base_file):
    assert load_settings([None, base_file, "dcf"]) == load_settings("dcf", {"seed": 7, "coast_timeout": 9})


def test_a_missing_file_is_named():
    with pytest.raises(InputError, match=r"cannot read the parameter file nowhere\.yaml"):
        load_settings("nowhere.yaml")


@pytest.mark.parametrize("seed", range(5))
def test_any_value_within_its_limits_round_trips_through_a_file(load_content, seed):
    rng = np.random.default_rng(seed)
    values = {
        name: type(default)(rng.uniform(*declaration.limits))
        for name, (declaration, default) in list_parameters(Settings()).items()
        if declaration.limits and not isinstance(default, tuple) and rng.random() < 0.3
    }
    loaded = list_parameters(load_content(yaml.safe_dump({"/**": {"ros__parameters": values}})))
    assert {name: loaded[name][1] for name in values} == values


def test_a_corrupt_file_is_read_or_rejected_in_one_line(load_content):
    random, rejected_count = np.random.default_rng(0), 0
    valid_content = (
        b"/**:\n  ros__parameters:\n    seed: 3\n    initial_box: [1, 2, 3, 4]\n    shell: {search: false}\n"
    )
    fragments = [*(bytes([byte]) for byte in b"[]{}:-,#&*!? \n\t0e.\0\xff"), b".nan", b"!!set ", b"<<: ", b"9" * 30]
    for _ in range(100):
        offset = random.integers(len(valid_content))
        try:
            load_content(
                valid_content[:offset]
                + fragments[random.integers(len(fragments))]
                + valid_content[offset + random.integers(3) :]
            )
        except InputError as error:
            assert "custom.yaml" in str(error)
            assert "\n" not in str(error)
            rejected_count += 1
    assert 50 < rejected_count < 100
