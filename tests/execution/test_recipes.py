import json
import subprocess
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

from capsbench.cli.main import app
from capsbench.execution.private import QUIET
from capsbench.kernels.devices import MOUNTED_DRIVER

CLUSTERS = Path(__file__).parents[2] / "clusters"


def test_the_autoscaler_recipe_meets_rays_schema():
    schema = json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    recipe = yaml.safe_load((CLUSTERS / "autoscaler/cluster.yaml").read_text())
    jsonschema.validate(recipe, schema)
    assert "RAY_AUTH_MODE=token" in str(recipe["setup_commands"])
    installs = [command for command in recipe["setup_commands"] if "pip install" in command]
    assert all("--constraint ~/constraints.txt" in each or "--no-deps" in each for each in installs)
    assert installs and (CLUSTERS.parent / recipe["file_mounts"]["~/constraints.txt"]).exists()


def test_the_image_looks_for_the_driver_where_gke_mounts_it():
    text = (CLUSTERS / "kuberay/Dockerfile").read_text()
    assert f"LD_LIBRARY_PATH={MOUNTED_DRIVER}/lib64 PATH=$PATH:{MOUNTED_DRIVER}/bin" in text


@pytest.mark.parametrize("name", ["autoscaler/cluster.yaml", "kuberay/Dockerfile"])
def test_recipes_that_start_ray_themselves_keep_it_quiet(name):
    text = (CLUSTERS / name).read_text()
    assert all(f"{key}={value}" in text for key, value in QUIET.items())
    assert "ray_bootstrap_config.yaml" in text


def test_the_ray_job_needs_a_token_and_gives_its_gpus_back():
    job = yaml.safe_load((CLUSTERS / "kuberay/rayjob.yaml").read_text())["spec"]
    assert (
        job["shutdownAfterJobFinishes"] and job["rayClusterSpec"]["authOptions"]["mode"] == "token"
    )


@pytest.mark.parametrize("name", ["plain/node.sh", "slurm/study.sbatch"])
def test_scripts_parse_and_stop_no_one_elses_ray(name):
    subprocess.run(["bash", "-n", CLUSTERS / name], check=True)
    assert "ray stop" not in (CLUSTERS / name).read_text()


def test_kuberay_runs_the_study_again_after_a_lost_head():
    text = (CLUSTERS / "kuberay/rayjob.yaml").read_text()
    job = yaml.safe_load(text)["spec"]
    program, name, *arguments = job["entrypoint"].split()
    assert program == "capsbench" and job["backoffLimit"] > 0 and "ReadWriteMany" in text
    typer.main.get_command(app).commands[name].make_context(name, arguments)


def test_the_autoscaler_recipe_leaves_nothing_to_rays_defaults():
    text = (CLUSTERS / "autoscaler/cluster.yaml").read_text()
    recipe = yaml.safe_load(text)
    stack = yaml.safe_load((CLUSTERS / "autoscaler/roles.yaml").read_text())["Resources"]
    roles = {
        each["Properties"]["InstanceProfileName"]: each["Properties"]["Roles"][0]["Ref"]
        for each in stack.values()
        if each["Type"] == "AWS::IAM::InstanceProfile"
    }
    machines = [recipe["available_node_types"][name]["node_config"] for name in ("head", "gpu")]
    assert all("ubuntu-24.04" in machine["ImageId"] for machine in machines)
    head, worker = (roles[machine["IamInstanceProfile"]["Name"]] for machine in machines)
    allowed = stack[head]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    may = {statement["Action"]: statement["Resource"] for statement in allowed}
    assert may["iam:PassRole"] == {"Fn::GetAtt": [worker, "Arn"]} and "ssm:GetParameters" in may
    for kind in ("head", "worker"):
        stop, start = recipe[f"{kind}_start_ray_commands"]
        assert "ray stop" in stop and "ray start" in start
    assert "#   pip install boto3" in text
