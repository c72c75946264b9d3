import json
import re
import shlex
from itertools import cycle
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml
from conftest import cli, report_text, ring, run_in_process, save, write_dataset
from scipy.ndimage import binary_erosion
from stand_ins import write_encoder, write_nnunet

import capsbench
from capsbench.cli.main import app
from capsbench.config.schema import study_schema
from capsbench.config.shipped import shipped_studies

ROOT = Path(__file__).parents[1]
PAGES = [
    *ROOT.glob("*.md"),
    *(p for d in ("docs", "clusters", "reports") for p in ROOT.glob(f"{d}/**/*.md")),
]


def blocks(language, *names):
    pages = [ROOT / "docs" / name for name in names] or sorted(PAGES)
    return [
        b
        for page in pages
        for b in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def commands(text):
    """capsbench's arguments, also where a cluster script passes them on."""
    text = re.sub(r"^sbatch \S+", "capsbench run", text.replace("\\\n", " "), flags=re.MULTILINE)
    text = re.sub(r"^\S+/node.sh \S+", "capsbench node --ip", text, flags=re.MULTILINE)
    lines = text.splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("capsbench ")]


def write_modules(folder):
    for name, page in (("nets.py", "reference/models.md"), ("mynet.py", "guides/own-network.md")):
        (folder / name).write_text(*blocks("python", page))
    (folder / "mymethod").mkdir()
    for code in blocks("python", "guides/own-method.md"):
        (folder / code.split()[1]).write_text(code)


def write_stand_ins(folder, text):
    """For what an example would download."""
    if "model: dino" in text:
        write_encoder(folder / "facebook/dinov2-small")
    write_nnunet(folder / "nnunet/bin/python")


def write_named_data(folder, text, patients=120):
    """A stand-in for each dataset that an example names."""
    names = r"(?:data: |^  )(camus|hc18|breast|hospital_a|hospital_b|both_hospitals)\b"
    for name in set(re.findall(names, text, re.MULTILINE)):
        is_other = name == "hospital_b"
        manifest = write_dataset(folder / name, patients, 4, patients * is_other) / "manifest.csv"
        head, *rows = manifest.read_text().splitlines()
        rows = [row.replace(",p", ",q") for row in rows] if is_other else rows
        rows = [f"{row},{'AB'[2 * number // len(rows)]}" for number, row in enumerate(rows)]
        manifest.write_text("\n".join([f"{head},site", *rows]))
    for name, parts in {"hippocampus": "01234", "drive": ("train", "test"), "acdc": "0"}.items():
        if f"  {name}:" in text:
            manifest = write_dataset(folder / name, 20, 1) / "manifest.csv"
            head, *rows = manifest.read_text().splitlines()
            rows = [f"{row},{part}" for row, part in zip(rows, cycle(parts))]
            manifest.write_text("\n".join([f"{head},split", *rows]))


def write_like_hc18(folder):
    """Outlines beside their images, as in the tutorial's download."""
    for number, name in enumerate(["000_HC", "000_2HC", "001_HC", "002_HC"]):
        image, mask = ring(number, (64, 64))
        disc = mask > 0
        save(folder / f"training_set/{name}.png", image)
        outline = (disc & ~binary_erosion(disc)).astype("u1") * 255
        save(folder / f"training_set/{name}_Annotation.png", outline)


def shortened(text):
    return re.sub(r"size: \d+", "size: 32", re.sub(r"steps: \d+", "steps: 4", text))


@pytest.mark.parametrize(
    "text",
    blocks("yaml") + [p.read_text() for p in shipped_studies().values()],
    ids=lambda text: "",
)
def test_examples_and_shipped_studies_plan_and_meet_the_schema(text, tmp_path):
    (tmp_path / "study.yaml").write_text(text)
    write_modules(tmp_path)
    write_named_data(tmp_path, text)
    write_stand_ins(tmp_path, text)
    assert len(capsbench.plan(tmp_path / "study.yaml", out=tmp_path))
    jsonschema.validate(yaml.safe_load(text), study_schema())


@pytest.mark.parametrize(
    "change", [{"trian": {}}, {"train": {"size": "big"}}, {"methods": {"a": {"model": "matow"}}}]
)
def test_the_schema_finds_mistakes(change):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"data": "d", "methods": {}} | change, study_schema())


def test_every_key_in_the_schema_is_described():
    assert '"description": ""' not in json.dumps(study_schema())


def test_the_shipped_schema_is_current():
    assert json.loads((ROOT / "studies/study.schema.json").read_text()) == json.loads(
        cli("schema").stdout
    )


def test_every_command_in_the_docs_parses():
    group, found = typer.main.get_command(app), commands("\n".join(blocks("sh")))
    assert len(found) > 40
    for name, *arguments in found:
        group.commands[name].make_context(name, arguments)


def test_the_tutorial_and_the_python_example_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_like_hc18(tmp_path / "hc18")
    study = tmp_path / "study.yaml"
    for command in commands("\n".join(blocks("sh", "guides/tutorial.md"))):
        done = cli(*command, *["--no-estimate"] * (command[0] == "plan"))
        assert done.returncode == 0, done.stderr
        if command[0] == "init":
            # Trained here and briefly, so that the commands find their trials stored.
            study.write_text(shortened(study.read_text()))
            run_in_process(study)
    exec(*blocks("python", "reference/commands.md"), {})
    assert all(Path(name).exists() for name in ("report.tex", "report.md", "predicted/000_HC.png"))


def test_the_guide_leads_from_an_own_network_to_a_latex_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "guides/own-network.md"
    (text,) = blocks("yaml", page)
    write_modules(tmp_path)
    write_named_data(tmp_path, text, patients=5)
    (_, study), report = commands("\n".join(blocks("sh", page)))
    (tmp_path / study).write_text(shortened(text))
    run_in_process(tmp_path / study)
    assert cli(*report).returncode == 0
    table = Path(report[-1]).read_text()
    assert all(word in table for word in ("mine", "unet", "fast", r"\label{tab:compare}"))


def test_the_guide_trains_a_method_of_several_files_against_its_rivals(tmp_path):
    (text,) = blocks("yaml", "guides/own-method.md")
    write_modules(tmp_path)
    write_named_data(tmp_path, text, patients=8)
    write_stand_ins(tmp_path, text)
    text = text.replace("patients: 30", "patients: 2").replace("draws: 2", "draws: 1")
    text = text.replace("{model: dino}", "{model: dino, side: 32, train: {steps: 4}}")
    (tmp_path / "method.yaml").write_text(shortened(text))
    results = run_in_process(tmp_path / "method.yaml")
    assert set(results.folds["method"]) == {"mine", "fast", "dino", "taught", "nnunet"}
    assert "for mine, taught (teacher dino)." in report_text(results)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [p for p in ROOT.glob("docs/**/*.md") if f"({p.relative_to(ROOT)})" not in readme] == []


def test_links_lead_to_files_and_headings():
    def leads(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        anchors = [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]
        return target.exists() and anchor in ["", *anchors]

    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)]+)", page.read_text())
    ]
    assert links and [link for page, link in links if not leads(page, link)] == []
