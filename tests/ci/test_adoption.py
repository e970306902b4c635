"""What a team sees from one search to the next."""

import pytest

EUROS = "test_a_prices.py::test_in_euros"
DOLLARS = "test_b_abroad.py::test_sets_dollars"
SETS_REGION = "test_c_region.py::test_sets_region"


def ids(ran):
    return {finding["culprits"][0]: finding["id"] for finding in ran.findings}


@pytest.mark.parametrize("changed", ["test_b_abroad.py", "test_a_prices.py"])
@pytest.mark.slow
def test_since_finds_a_changed_culprit_or_victim_and_no_older_finding(repository, changed):
    repository.edit(changed, "import app", "import app  # edited")
    repository.commit()
    ran = repository.fuzz("--since", "HEAD~1")
    finding = ran.only("victim")
    assert (ran.status, finding["culprits"], finding["affected"]) == (1, [DOLLARS], [EUROS])


def test_since_with_nothing_changed_passes_and_says_what_it_left_out(repository):
    ran = repository.fuzz("--since", "HEAD")
    assert (ran.status, ran.findings) == (0, []), ran.output
    assert any("changes since HEAD" in text for text in ran.report["coverage"]["not_checked"])


@pytest.mark.slow
def test_since_does_not_call_a_saved_finding_fixed_that_it_left_out(repository):
    assert len(repository.fuzz().findings) == 2
    repository.write({"test_d_new.py": "def test_new():\n    assert True\n"})
    ran = repository.fuzz("--since", "HEAD")
    assert (ran.status, ran.findings, ran.listed("fixed")) == (0, [], {}), ran.output


@pytest.mark.slow
def test_since_finds_what_a_new_brittle_test_leans_on(repository):
    leaning = "import app\ndef test_leans(): assert app.plugins\n"
    repository.write({"test_d_setter.py": "import app\ndef test_sets(): app.plugins.append(1)\n"})
    repository.commit()
    repository.write({"test_e_new.py": leaning})
    ran = repository.fuzz("--since", "HEAD")
    assert ran.only("brittle")["culprits"] == ["test_d_setter.py::test_sets"]
    assert not ran.listed("always_failing")


@pytest.mark.slow
def test_accepted_findings_pass_until_there_is_a_new_one(repository):
    assert repository.fuzz().status == 1
    assert repository.tool("accept", repository.reports / "report.json").status == 0
    (repository.reports / "report.json").unlink()

    ran = repository.fuzz("--seed", 2)
    assert (ran.status, [f["accepted"] for f in ran.findings]) == (0, [True, True]), ran.output

    new = """
        import app

        def test_has_no_plugins():
            assert not app.plugins

        def test_adds_plugin():
            app.plugins.append("pdf")
    """
    repository.write({"test_d_plugins.py": new})
    ran = repository.fuzz()
    unaccepted = [finding["culprits"] for finding in ran.findings if not finding["accepted"]]
    assert (ran.status, unaccepted) == (1, [["test_d_plugins.py::test_adds_plugin"]]), ran.output


@pytest.mark.slow
def test_a_mended_test_is_fixed_and_a_renamed_one_is_gone(repository):
    before = ids(repository.fuzz())
    assert repository.tool("accept", repository.reports / "report.json").status == 0
    (repository.reports / "report.json").unlink()
    repository.edit("test_b_abroad.py", "app.settings", "dict(app.settings)")
    repository.edit("test_c_region.py", "test_sets_region", "test_picks_region")

    ran = repository.fuzz()
    assert list(ran.listed("fixed")) == [before[DOLLARS]]
    assert ran.listed("gone") == {
        before[SETS_REGION]: f"{SETS_REGION} was renamed, deleted or deselected"
    }
    assert (ran.status, list(ids(ran))) == (1, ["test_c_region.py::test_picks_region"])


@pytest.mark.slow
def test_saved_counterexamples_are_tried_before_any_search(repository):
    default_order_only = repository.fuzz("--no-guide", "--rounds", 0)
    assert default_order_only.findings == []
    saved = ids(repository.fuzz())
    assert ids(repository.fuzz("--no-guide", "--rounds", 0)) == saved != {}


@pytest.mark.slow
def test_ids_outlast_another_seed_and_an_unrelated_edit(repository):
    first = ids(repository.fuzz())
    assert set(first) == {DOLLARS, SETS_REGION}
    (repository.reports / "report.json").unlink()
    repository.edit("test_b_abroad.py", "import app\n", "import app\n\ndef test_new():\n    pass\n")
    repository.write({"test_0_first.py": "def test_first():\n    pass\n"})
    assert ids(repository.fuzz("--seed", 99, "--rounds", 1)) == first


def test_since_covers_a_leak_that_is_added_to_the_application(repository):
    for name in ("test_b_abroad.py", "test_c_region.py"):
        (repository.folder / name).unlink()
    repository.write({"test_b_abroad.py": "import app\ndef test_travels(): app.travel()\n"})
    repository.edit("app.py", "plugins = []", "def travel(): pass")
    repository.commit()
    repository.edit("app.py", "pass", "settings['currency'] = 'USD'")
    ran = repository.fuzz("--since", "HEAD")
    assert (ran.status, ran.only("victim")["affected"]) == (1, [EUROS])


@pytest.mark.slow
def test_since_searches_the_tests_that_read_a_changed_document(repository):
    source = """
        import pathlib, app

        def test_applies_guides():
            for path in pathlib.Path("guides").iterdir():
                app.settings["currency"] = path.read_text().strip() or "EUR"
    """
    repository.write({"test_d_guides.py": source, "guides/one.md": "", "unread.md": "one"})
    repository.commit()
    repository.edit("unread.md", "one", "two")
    assert repository.fuzz("--since", "HEAD").status == 0
    repository.write({"guides/one.md": "CHF"})
    finding = repository.fuzz("--since", "HEAD").only("victim")
    assert "test_d_guides.py::test_applies_guides" in finding["culprits"] + finding["also_leaking"]


def test_since_reports_a_pair_whose_cleaner_was_deleted(repository):
    cleaner = "import app\ndef test_cleans(): app.plugins.clear()\n"
    repository.write(
        {
            "test_d_culprit.py": "import app\ndef test_adds(): app.plugins.append(1)\n",
            "test_e_cleaner.py": cleaner,
            "test_f_victim.py": "import app\ndef test_is_empty(): assert not app.plugins\n",
        }
    )
    repository.commit()
    repository.write({"test_e_cleaner.py": "def test_other(): pass\n"})
    ran = repository.fuzz("--since", "HEAD")
    assert ran.only("victim")["affected"] == ["test_f_victim.py::test_is_empty"]


def test_since_covers_a_sibling_package_in_the_repository(repository):
    source = """
        import common
        def test_renders(): common.render()
        def test_is_not_debug(): assert not common.CONFIG
    """
    repository.write(
        {
            "libs/common.py": "CONFIG = {}\ndef render(): pass\n",
            "api/pytest.ini": "[pytest]\npythonpath = ../libs\n",
            "api/test_pages.py": source,
        }
    )
    repository.commit()
    repository.edit("libs/common.py", "pass", "CONFIG['debug'] = True")
    ran = repository.fuzz("api", "--since", "HEAD")
    assert ran.only("victim")["culprits"] == ["test_pages.py::test_renders"]
