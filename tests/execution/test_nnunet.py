"""nnU-Net as a method. Set NNUNET_PYTHON to a Python that has it, to also run the real one."""

import os

import pytest
from conftest import backlog, predict, report_text, run_in_process, write_study
from stand_ins import write_nnunet

from capsbench import InputError

SCARCE = {"folds": 1, "test": ["p0"], "validation": ["p1"], "images": 6}


@pytest.fixture
def tool(tmp_path, data):
    write_nnunet(tmp_path / "python")
    return {"tool": "nnunet", "python": "./python", "epochs": 2}


def test_it_gets_no_test_mask_is_scored_like_any_method_and_can_teach(tmp_path, tool):
    methods = {"nn": tool, "net": {"model": "unet_fast", "widths": [2, 2], "teacher": "nn"}}
    results = run_in_process(write_study(tmp_path, methods, split=SCARCE, baseline="nn"))
    assert results.folds.filter(method="nn")["dice"].min() == 1
    assert "nn is nnU-Net 2.0 (2d), trained for 2 epochs of 250 steps" in report_text(results)
    assert "come from elsewhere" not in report_text(results)
    assert not backlog(tmp_path / "study.yaml").tasks
    with pytest.raises(InputError, match="nn: has no trained network"):
        predict(results, tmp_path / "data", tmp_path / "new", "nn")


def test_where_it_is_installed_is_no_part_of_an_id(tmp_path, tool):
    first = backlog(write_study(tmp_path, {"nn": tool})).trials
    (tmp_path / "python").rename(tmp_path / "other")
    second = backlog(write_study(tmp_path, {"nn": tool | {"python": "./other"}})).trials
    assert first.keys() == second.keys()


def test_a_python_without_it_is_refused_with_the_remedy(tmp_path, tool):
    with pytest.raises(InputError, match="pip install nnunetv2"):
        backlog(write_study(tmp_path, {"nn": tool | {"python": "./missing"}}))


@pytest.mark.skipif("NNUNET_PYTHON" not in os.environ, reason="needs nnU-Net's own environment")
def test_the_real_one_learns_the_rings(tmp_path, tool):
    real = tool | {"python": os.environ["NNUNET_PYTHON"], "steps_per_epoch": 40}
    assert run_in_process(write_study(tmp_path, {"nn": real})).folds["dice"].min() > 0.9
