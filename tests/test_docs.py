import re
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from samples import load_derainer

from derain.catalog import DERAINERS, SAMPLE
from derain.training.recipe_files import BUILT_IN, load_recipe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
parametrize_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@parametrize_page
def test_examples_run(page):
    names = {}
    shutil.copy(SAMPLE, "street.jpg")
    for language, code in re.findall(r"```(python|toml)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            Path("example.toml").write_text(code)
            load_recipe("example.toml")


@parametrize_page
def test_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target), path


@pytest.mark.parametrize("model", ["best", "fast"])
def test_model_card_lists_limits(model):
    assert any("veil" in limit for limit in load_derainer(model).card.limits)


def test_every_recipe_and_setting_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES if page.name != "CHANGELOG.md")
    for name in BUILT_IN:
        tables = [value for value in asdict(load_recipe(name)).values() if isinstance(value, dict)]
        terms = [name, *(key for table in tables for key in table)]
        assert [term for term in terms if f"{term}`" not in text] == []


@pytest.mark.parametrize("model", DERAINERS)
def test_published_scores_match_model_cards(model):
    (headline,) = (score for score in load_derainer(model).card.scores if score["dataset"] == "Rain100H")
    for page in ("README.md", "docs/models.md"):
        assert f"{headline['psnr']:.2f}" in (ROOT / page).read_text(encoding="utf-8")
