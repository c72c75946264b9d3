import polars as pl
import pytest
import torch
from conftest import cli, ring
from hypothesis import given
from hypothesis import strategies as st

from capsbench.bench.network_case import Case, _actions
from capsbench.bench.tools import monai_scores
from capsbench.data.cases import Labelling
from capsbench.metrics.definitions import MaskPair, score_class
from capsbench.models.unet_res.settings import UNetRes
from capsbench.training.settings import RECIPES, Train


def test_bench_checks_first_and_writes_its_figures(tmp_path):
    options = ["--shape", "2,3", "--size", 16, "--scale", 0.01, "--seconds", 0.05]
    done = cli("bench", *options, "--to", tmp_path / "bench.parquet")
    assert done.returncode == 0, done.stdout + done.stderr
    table = pl.read_parquet(tmp_path / "bench.parquet")
    assert table["group"][0] == "Correctness" and table["value"][0] < 1e-4
    cases = {
        case.split(",")[0].removesuffix("-cpu").removesuffix("-cuda") for case in table["case"]
    }
    assert cases == {
        "fused",
        "reference",
        "unet_res",
        "--help",
        "plan",
        "run",
        "report",
        "scoring",
        "scheduling",
    }
    assert table["value"].is_finite().all() and table["fault"].is_null().all()
    figures = dict(table.filter(case="fused-cpu").select("quantity", "value").rows())
    if figures:
        rate, peak = figures["3 x forward FLOP a step"], figures["multiply-add peak"]
        assert figures["share of peak"] == pytest.approx(100 * rate / peak)
    assert "step over fused" in table.filter(case="reference")["quantity"]


def test_a_network_is_timed_in_the_precision_that_a_study_gives_it(monkeypatch):
    monkeypatch.setattr("capsbench.training.segmenter.has_fast_bfloat16", lambda device: True)

    def scores(precision):
        train = Train.of(RECIPES["standard"] | {"size": 16, "batch": 1, "precision": precision})
        torch.manual_seed(0)
        _, infer = _actions(Case("unet", UNetRes((4, 8)), train, "cpu", 1), (16, 16))
        return infer()

    assert torch.equal(scores("auto"), scores("float32"))
    assert not torch.equal(scores("auto"), scores("bfloat16"))


@given(st.integers(0, 999), st.sampled_from([1, 2]), st.sampled_from([(1, 1), (0.02, 0.05)]))
def test_metrics_equal_monais(seed, label, spacing):
    regions = ring(seed)[1] == label, ring(seed + 1)[1] == label
    ours = score_class(MaskPair(*regions, spacing, Labelling((0, 1))), (1,))
    assert monai_scores(*regions, spacing) == pytest.approx(
        [ours["dice"], ours["hd95"], ours["assd"]], 1e-5
    )
