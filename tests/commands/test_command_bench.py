"""`popkit bench` on a made-up card, so that every time is known exactly."""

import itertools

import pytest
from command_helpers import causes, popkit, popkit_json, submission, toy_project, toy_submission


@pytest.fixture
def project(tmp_path, fake_card):
    toy_project(tmp_path)
    toy_submission(tmp_path / "slow.py", 4e-6)
    return tmp_path


def events(log):
    """The log, with each run of equal lines as (line, count)."""
    return [(line, len(list(run))) for line, run in itertools.groupby(log.read_text().split("\n"))]


def test_cpu_time_is_never_a_score(tmp_path, no_gpu):
    result = popkit("bench", submission(tmp_path / "a.py"))
    assert result.exit_code == 2 and "needs an NVIDIA GPU" in result.stderr and not result.stdout


def test_score_ratios_noise_and_floor(project, fake_card):
    file = toy_submission(project / "a.py", 1)
    result, found = popkit_json("bench", file, "--baseline", "--set", "SECONDS=1e-6,4.01e-6")
    base, fast, same = found["runs"]
    assert result.exit_code == 0 and fast["settings"] == {"SECONDS": "1e-6"}
    assert [case["stats"]["mean"] for case in fast["cases"]] == pytest.approx([1e-5, 1e-3])
    assert (base["score"], fast["score"]) == pytest.approx((4e-4, 1e-4))
    assert fast["cases"][1]["floor"] == pytest.approx(8e-6)
    overall = [comparison["overall"] for comparison in found["comparisons"]]
    assert overall[0] == {"speedup": pytest.approx(4), "within_noise": False}
    assert overall[1]["within_noise"] and same["score"] > base["score"]
    assert all(words in result.stderr for words in ("100.0 µs", "4.00×", "(noise)", "125×"))
    calls = [line for line, _ in events(fake_card) if line.startswith("call")]
    turns = [name for name, _ in itertools.groupby(calls)]
    assert turns.count("call slow") >= 6, "the files take turns within each case"


@pytest.mark.parametrize(("seconds", "checked"), [(1e-6, True), (1.0, False)])
def test_the_quick_protocol_checks_between_brief_samples(project, fake_card, seconds, checked):
    _, found = popkit_json("bench", toy_submission(project / "a.py", seconds), "--case", 0)
    log = [line for line, _ in events(fake_card)]
    samples, runs = log.count("sample"), found["runs"][0]["cases"][0]["stats"]["runs"]
    # Besides the opening and the closing check, one precedes all but a turn's first sample.
    assert (log.count("check"), runs) == ((samples - 1, samples - 6) if checked else (2, samples))


def test_every_result_is_checked_and_unsteady_samples_outlast_a_turn(project, fake_card):
    body = """
        import fake_card, time
        calls = 0
        def custom_kernel(x):
            global calls
            calls += 1
            time.sleep(0.001)
            fake_card.spend(1e-5 * (1 + calls // 50 % 2))
            return 2 * x
        """
    _, found = popkit_json("bench", submission(project / "a.py", body, board="double"), "--case", 0)
    assert {count for line, count in events(fake_card) if line == "check"} == {50}
    assert found["runs"][0]["cases"][0]["stats"]["runs"] == 3 * 16


@pytest.mark.parametrize(("slow", "counts"), [("calls == 175", False), ("calls % 50 == 25", True)])
def test_a_stall_is_left_out_but_a_call_that_is_often_slow_counts(project, fake_card, slow, counts):
    body = f"""
        import fake_card
        calls = 0
        def custom_kernel(x):
            global calls
            calls += 1
            fake_card.spend(1e-5 + 5e-3 * ({slow}))
            return 2 * x
        """
    _, found = popkit_json("bench", submission(project / "a.py", body, board="double"), "--case", 0)
    assert found["runs"][0]["cases"][0]["stats"]["mean"] == pytest.approx(1e-5 + 1e-4 * counts)


def test_the_ranked_protocol(project, fake_card):
    file = toy_submission(project / "a.py", 1e-6)
    _, found = popkit_json("bench", file, "--ranked", "--secret", 3, "--case", 0)
    seed = 100 + 103 * 104 // 2
    opening = [(f"generate {seed + 42 * (k + 1)}", 1) for k in range(50)]
    opening += [("call a", 50), ("check", 50)]
    log = events(fake_card)
    again = log.index(opening[0], 1)
    warm_up, measured = log[:again], log[again:-1]
    sample = [("sample", 1), ("call a", 50)]
    run = found["runs"][0]
    assert warm_up[:52] == opening and warm_up[52:] == sample * (len(warm_up[52:]) // 2)
    assert 3 <= len(warm_up[52:]) // 2 <= 20
    assert measured == opening + [*sample, ("check", 50)] * run["cases"][0]["stats"]["runs"]
    assert (run["protocol"], run["secret"], run["score"]) == ("ranked", 3, None)
    assert run["cases"][0]["spec"]["seed"] == 100


def test_ranked_files_each_run_the_whole_stage(project, fake_card):
    popkit("bench", toy_submission(project / "a.py", 1e-6), "--baseline", "--ranked")
    calls = [line for line, _ in events(fake_card) if line.startswith("call")]
    assert [name for name, _ in itertools.groupby(calls)] == ["call slow", "call a"]


def test_results_live_as_long_as_on_the_board(project, fake_card):
    body = """
        import fake_card, weakref
        results = weakref.WeakValueDictionary()
        def custom_kernel(x):
            fake_card.log(f"alive {len(results)}")
            fake_card.spend(1e-6)
            result = 2 * x
            results[id(result)] = result
            return result
        """
    popkit("bench", submission(project / "a.py", body, "double"), "--ranked", "--case", 0)
    log = fake_card.read_text().splitlines()
    assert {after for line, after in itertools.pairwise(log) if line == "sample"} == {"alive 50"}


def test_a_failed_file_has_no_score_and_spoils_no_other(project, fake_card):
    # Right in the 50 calls that open a case, and wrong once it is timed.
    late = "2 * x + (len(x) > 10 and next(count) > 60) * 1.0"
    wrong = toy_submission(project / "wrong.py", 4e-6, result=late)
    wrong.write_text(wrong.read_text() + "import itertools\ncount = itertools.count()\n")
    result, found = popkit_json("bench", project / "slow.py", wrong, "--secret", 0)
    good, bad = found["runs"]
    assert result.exit_code == 1 and good["score"] and bad["score"] is None
    assert causes(bad) == [None, "wrong result"] and bad["cases"][1]["stats"] is None
    assert found["comparisons"][0]["overall"] is None
    assert f"generate {100 + 5050 + 42}" in fake_card.read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--set", "NOPE=1"], "no constant NOPE"), (["--set", "SECONDS"], "NAME=a,b,c")],
)
def test_bad_settings(project, options, words):
    result = popkit("bench", project / "slow.py", *options)
    assert result.exit_code == 2 and words in result.stderr


def test_files_of_two_boards_are_refused(project):
    result = popkit("bench", project / "slow.py", submission(project / "b.py"))
    assert result.exit_code == 2 and "one board" in result.stderr


def test_an_interrupt_keeps_the_finished_cases(project):
    stop = "2 * x if len(x) == 10 else (os.kill(os.getppid(), 15), time.sleep(1000))"
    result, found = popkit_json("bench", toy_submission(project / "a.py", 1e-6, result=stop))
    assert result.exit_code == 130 and not found["runs"][0]["passed"]
    assert "10.00 µs" in result.stderr and "Skipped 1: interrupted" in result.stderr


def test_only_the_baseline_is_timed_past_a_gate(project):
    slow = project / "slow.py"
    slow.write_text(slow.read_text().replace("2 *", "2.5 *"))
    good = toy_submission(project / "a.py", 1e-6)
    result, found = popkit_json("bench", good, "--baseline", "--case", 0)
    assert result.exit_code == 0 and "exceeds a gate" in result.stderr
    assert found["comparisons"][0]["cases"][0]["speedup"] == pytest.approx(4)
    result, found = popkit_json("bench", slow, "--case", 0)
    assert result.exit_code == 1 and causes(found["runs"][0]) == ["wrong result"]


def test_a_ranked_baseline_that_turns_to_nan_fails(project):
    body = """
        import fake_card
        def custom_kernel(x):
            fake_card.spend(1e-5)
            repeated, x.seen = hasattr(x, "seen"), True
            return x * (float("nan") if repeated else 2)
        """
    submission(project / "slow.py", body, board="double")
    good = toy_submission(project / "a.py", 1e-6)
    _, found = popkit_json("bench", good, "--baseline", "--ranked", "--case", 0)
    assert [causes(run) for run in found["runs"]] == [["wrong result"], [None]]
