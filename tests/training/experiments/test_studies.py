import json
from contextlib import ExitStack
from pathlib import Path

import pytest
from samples import write_pairs
from scipy import stats

from derain.training.experiments import runner
from derain.training.experiments.study import STUDIES, load_study
from derain.training.experiments.tables import compute_noise_margin, format_results
from derain.utils.files import get_sidecar_path
from derain.utils.locks import try_lock

SMALL_STUDY = """
recipe = "damnet-raindrop"
training_data = "raindrop-train"
datasets = ["Raindrop", "SPA"]
protocols = ["y"]
changes = { "network.width" = 2, "training.crops" = 16, "training.batch" = 2, "training.validations" = 1 }
rows = { full = { "network.layers" = [0] }, noMSE = { "network.layers" = [0], "loss.mse" = 0 } }
paper.Raindrop = { full = [30, 0.9], noMSE = [28, 0.8] }
"""


def make_run(row, psnrs, protocols=("y",), **metrics):
    scores = [
        {"dataset": dataset, "protocol": protocol, "psnr": psnr, "ssim": 0.9} | metrics
        for dataset, psnr in psnrs.items()
        for protocol in protocols
    ]
    return {"row": row, "steps": 6000, "seconds": 900, "hardware": "CPU", "scores": scores}


@pytest.mark.parametrize(("name", "paper_row_count"), [("damnet-ablations", 12), ("phmnet-ablations", 10)])
def test_ablation_has_distinct_rows_at_equal_steps(name, paper_row_count):
    study = load_study(name)
    recipes = study.build_recipes("photos")
    assert len(set(map(repr, recipes.values()))) == len(recipes) == len(study.rows) + 2
    assert len({recipe.training for recipe in recipes.values()}) == 1
    assert [recipe.seed for (row, _), recipe in recipes.items() if row == "full"] == [0, 1, 2]
    (paper,) = study.paper.values()
    assert list(paper) == [row for row in study.rows if not row.startswith("reading-")]
    assert len(paper) == paper_row_count


def test_noise_margin_is_prediction_interval():
    assert compute_noise_margin([1, 2, 3]) == pytest.approx(stats.t.ppf(0.975, 2) * (4 / 3) ** 0.5, 1e-3)


def test_ablation_table_compares_with_paper_and_noise():
    psnrs = [("full", 24.9), ("full", 25), ("full", 25.1), ("finalLoss", 24), ("noDual", 24.6), ("noMSE", 26)]
    runs = [make_run(row, {"Rain100H": psnr}) for row, psnr in psnrs]
    text = format_results(load_study("damnet-ablations"), runs, {})
    assert text.startswith("Each run: 6,000 steps in 15.0 minutes (CPU).")
    assert text.splitlines()[4:9] == [
        "| full | 25.00 / 0.9000 |  | 31.49 / 0.9140 | "
        "seeds 24.90, 25.00, 25.10; noise margin 0.50 / 0.0000 |",
        "| finalLoss | 24.00 / 0.9000 | -1.00 / +0.0000 | -0.99 / -0.0130 | worse / within noise |",
        "| noDual | 24.60 / 0.9000 | -0.40 / +0.0000 | -1.13 / -0.0290 | within noise / within noise |",
        "| noMSE | 26.00 / 0.9000 | +1.00 / +0.0000 | -1.99 / -0.0340 | better / within noise |",
        "| noSSIMtotal | not run |  | -1.39 / -0.0240 |  |",
    ]


def test_each_metric_has_verdict_once_all_seeds_have_run():
    study = load_study("phmnet-ablations")
    row = make_run("table3-CC", {"Rain100H": 25}, ssim=0.7, lpips_vgg=0.1)
    seeds = [
        make_run("full", {"Rain100H": 25 + offset}, ssim=0.8 + offset, lpips_vgg=0.3 + offset)
        for offset in (-0.01, 0, 0.01)
    ]
    assert "| within noise / worse / better |" in format_results(study, [*seeds, row], {})
    assert "-0.65 / -0.0172 / +0.0096 |  |" in format_results(study, [*seeds[:2], row], {})


def test_cross_dataset_means_cover_measured_datasets():
    study = load_study("damnet-raindrop")
    text = format_results(study, [make_run("full", {"SPA": 26, "Raindrop": 29}, study.protocols)], {})
    assert "rgb | not measured | not measured | 26.00 / 0.9000 | 29.00 / 0.9000 | 27.50 / 0.9000 |" in text
    assert "29.69 / 0.9110 | 28.45 / 0.8940 |" in text
    complete = make_run("full", dict.fromkeys(study.datasets, 20), study.protocols)
    text = format_results(study, [complete], {})
    assert "| 23.12 / 0.723" in text and "| 22.07 / 0.7158 |" in text  # the means that Table 5 prints


@pytest.fixture
def command(derain, monkeypatch):
    """The arguments that run `SMALL_STUDY` for two steps."""
    write_pairs("set", count=1, size=24)
    Path("small.toml").write_text(SMALL_STUDY)
    monkeypatch.setitem(STUDIES, "small", Path("small.toml"))
    datasets = ["--dataset=raindrop-train=set", "--dataset=Raindrop=set"]
    return ["reproduce", "small", "-o", "out", *datasets, "--set=training.steps=2"]


def test_reproduce_resumes_and_reuses_results(derain, monkeypatch, command):
    train, trained = runner.train, []

    def train_until_interrupted(recipe, run, context, resume):
        trained.append(run.name)
        if len(trained) == 4:
            raise KeyboardInterrupt
        return train(recipe, run, context, resume=resume)

    monkeypatch.setattr(runner, "train", train_until_interrupted)
    derain(*command, status=1)
    assert "| noMSE | not run |" in Path("out/small.md").read_text()
    assert derain(*command).out == f"{Path('out/small.md')}\n"
    assert trained == ["full-0", "full-1", "full-2", "noMSE-0", "noMSE-0"]
    results, tables = Path("out/small.json").read_text(), Path("out/small.md").read_text()
    assert "not run" not in tables and "`training.steps = 2`" in tables
    assert [(run["steps"], run["scores"][0]["images"]) for run in json.loads(results)["runs"]] == [(2, 1)] * 4

    monkeypatch.delattr(runner, "compute_scores")
    derain(*command)
    assert Path("out/small.json").read_text() == results
    assert "another training.steps" in derain(*command, "--set=training.steps=3", status=2).err


def test_runs_locked_by_other_processes_are_skipped(derain, command):
    def run_with_locked_seeds(*seeds):
        with ExitStack() as stack:
            for seed in seeds:
                assert stack.enter_context(try_lock(get_sidecar_path(directory / f"full-{seed}", "lock")))
            derain(*command)
        return sorted(path.name for path in directory.iterdir())

    def read_keys():
        return [(run["row"], run["seed"]) for run in json.loads(Path("out/small.json").read_text())["runs"]]

    (directory := Path("out/small")).mkdir(parents=True)
    assert run_with_locked_seeds(0, 1, 2) == ["noMSE-0"]
    assert not Path("out/small.md").exists()
    assert run_with_locked_seeds(0, 2) == ["full-1", "noMSE-0"]
    assert read_keys() == [("full", 1), ("noMSE", 0)]
    assert run_with_locked_seeds() == ["full-0", "full-1", "full-2", "noMSE-0"]
    assert read_keys() == [("full", 0), ("full", 1), ("full", 2), ("noMSE", 0)]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("resnet", 2, "STUDY must be one of"),
        ("--dataset set", 2, "takes NAME=DIRECTORY"),
        ("--dataset Rain100L=set", 2, "not 'Rain100L'"),
        ("--dataset SPA=set", 2, "needs --dataset raindrop-train="),
        ("--dataset raindrop-train=set", 2, "needs a --dataset to score on"),
        ("--dataset raindrop-train=missing --dataset SPA=set", 1, "missing: no such directory"),
        ("--dataset raindrop-train=set --dataset SPA=missing", 1, "missing: no such directory"),
        ("--dataset raindrop-train=set --dataset SPA=set --set training.batch=0", 2, "training.batch"),
    ],
)
def test_invalid_argument_is_rejected_before_training(derain, arguments, status, message):
    write_pairs("set", count=1)
    assert message in derain("reproduce", "damnet-raindrop", *arguments.split(), status=status).err
    assert not Path("runs").exists()
