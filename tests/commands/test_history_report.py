"""The record of runs, and the commands that read it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path

from command_helpers import popkit, popkit_json, write

from popkit.harness.history import history_folder, read_history, record_run
from popkit.harness.results import CaseResult, Failure, Machine, Run, Stats
from popkit.task.files import plain

FIXTURE = Path(__file__).with_name("record_v1.json")


def timed_run(seconds, file="a.py", gpu="H100"):
    case = CaseResult({"n": 8}, "benchmark", 0, "pass", stats=Stats.of([seconds] * 3), floor=1e-6)
    machine = Machine("3.12", "2.11", 1, gpu)
    return Run("bench", "eigh", file, "ab" * 32, {}, machine, [case], score=seconds).finish()


def test_a_version_1_record_opens_whole():
    shutil.copy(FIXTURE, history_folder())
    (record,), complaints = read_history()
    assert not complaints and {"version": 1, **plain(record)} == json.loads(FIXTURE.read_bytes())
    shown = popkit("history", "--run", record.id[:4]).stdout
    assert "wrong result" in shown and "25.00 µs" in shown


def test_concurrent_runs_are_all_kept():
    with ThreadPoolExecutor(8) as pool:
        written = list(pool.map(record_run, [timed_run(1 + i) for i in range(24)]))
    assert {record.id for record in read_history()[0]} == {record.id for record in written}


def test_a_damaged_or_newer_record_hides_no_other():
    record_run(timed_run(1e-3))
    write(history_folder() / "cut.json", '{"version": 1, "ru')
    write(history_folder() / "newer.json", '{"version": 2}')
    write(history_folder() / ".killed.json.1.partial", "{")
    result, found = popkit_json("history")
    assert result.exit_code == 0 and len(found["records"]) == 1
    assert result.stderr.count("Left out") == 2 and "newer popkit" in result.stderr


def test_a_regression_is_against_the_best_run_of_that_file_and_card():
    runs = [timed_run(t) for t in (2, 1, 1.02, 1.5)]
    runs += [timed_run(9, file="b.py"), timed_run(9, gpu="T4")]
    ids = [record_run(run).id for run in runs]
    result, found = popkit_json("history")
    assert found["regressions"] == {ids[3]: [{"spec": "n: 8", "since": ids[1], "ratio": 1.5}]}
    assert "+50.0%" in result.stderr
    assert [record["id"] for record in popkit_json("history", "b.py")[1]["records"]] == [ids[4]]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags += [tag, *dict(attrs)]

    def handle_data(self, data):
        self.text += data


def test_the_report_plots_every_run_and_keeps_text_as_text(tmp_path):
    name = '"><script>alert(1)</script>é.py'
    failed = timed_run(1e-3, name)
    failed.cases = []
    failed.failure = Failure("exception", '" onmouseover="alert(1)')
    for run in (timed_run(1e-3, name), timed_run(2e-3, name), failed.finish()):
        record_run(run)
    for _ in range(2):
        assert popkit("report", "-o", tmp_path / "r.html").exit_code == 0
    page = Page(tmp_path / "r.html")
    assert name in page.text and not {"script", "onmouseover", "src", "href"} & set(page.tags)
    assert page.tags.count("svg") == 3 and page.tags.count("circle") == 5


def test_a_private_report_stays_private_when_it_is_written_again(tmp_path):
    record_run(timed_run(1e-3))
    page = tmp_path / "r.html"
    page.touch(0o600)
    assert popkit("report", "-o", page).exit_code == 0 and page.stat().st_mode & 0o777 == 0o600


def test_the_report_never_replaces_another_file(tmp_path):
    record_run(timed_run(1e-3))
    mine = write(tmp_path / "index.html", "<!DOCTYPE html>\n<p>mine")
    assert popkit("report", "-o", mine).exit_code == 2 and mine.read_text().endswith("mine")
