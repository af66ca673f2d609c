from dataclasses import replace

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from pipelines.results.report import answers, timelines
from pipelines.results.schema import Sample
from tests.pipelines.report.cases import HOSTILE, detail, page_of, results_of, run_results, score

NAMES = np.array(["pick", "place", "screw", HOSTILE])


def predicted(videos=8, moments=200, seed=0):
    """Right more often where it is sure, and where the action is near."""
    rng, count = np.random.default_rng(seed), videos * moments
    true, ahead, probability = np.arange(count) // 25 % 4, rng.uniform(0, 8, count), rng.uniform(0.3, 1, count)
    right = rng.random(count) < probability * (1 - ahead / 16)
    return {
        "video_id": np.repeat([f"video {seed}-{n}" for n in range(videos)], moments),
        "until_sec": np.tile(np.arange(1, moments + 1) * 0.8, videos),
        "true_answer": NAMES[true],
        "answer": NAMES[np.where(right, true, rng.integers(0, 4, count))],
        "answer_probability": probability,
        "ahead_sec": np.where(ahead > 7.5, np.nan, ahead),
    }


def stored(workspace, columns, name="mvp", **place):
    np.savez(workspace / f"{name}.npz", **columns)
    return detail(predictions=f"{name}.npz", **place)


def test_the_confusion_matrix_is_that_of_scikit_learn():
    columns = predicted()
    found = answers.confusion(columns["true_answer"], columns["answer"])
    expected = confusion_matrix(columns["true_answer"], columns["answer"], labels=NAMES)
    assert found.names == NAMES.tolist() and (found.counts == expected).all()
    assert found.mistakes[0][2] == (expected - np.diag(np.diag(expected))).max() / expected.sum()


def test_of_many_classes_the_commonest_are_shown_with_their_whole_totals():
    true = np.repeat(np.arange(100), np.arange(100) + 1).astype(str)
    found = answers.confusion(true, np.full(len(true), "0"))
    assert (found.names[0], found.totals[0], found.left_out, found.counts.sum()) == ("60", 61, 60, 0)


def test_the_calibration_is_that_of_scikit_learn():
    columns = predicted()
    right = columns["answer"] == columns["true_answer"]
    found, stated = calibration_curve(right, columns["answer_probability"], n_bins=10, strategy="uniform")
    series = answers.calibration_chart("mvp", columns["answer_probability"], right).series[0]
    assert (series.x, series.y) == (pytest.approx(stated), pytest.approx(found))


def test_accuracy_is_given_by_how_far_ahead_the_action_is():
    columns = predicted()
    chart = answers.accuracy_ahead({"mvp": columns, "blind": columns | {"answer": np.full(1600, "pick")}})
    assert chart.ticks[-2:] == ["2\N{EN DASH}5", "5\N{EN DASH}10"] and chart.labels == {"mvp": False, "blind": True}
    between = (columns["ahead_sec"] > 2) & (columns["ahead_sec"] <= 5)
    assert chart.series[0].y[-2] == (columns["answer"] == columns["true_answer"])[between].mean()


def test_timelines_run_from_the_best_video_to_the_worst():
    columns = predicted(videos=20)
    accuracies = (columns["answer"] == columns["true_answer"]).reshape(20, -1).mean(axis=1)
    shown = [video.accuracy for video in timelines.timelines(columns).videos]
    assert (shown[0], shown[-1]) == (accuracies.max(), accuracies.min()) and shown == sorted(shown, reverse=True)


def test_a_timeline_leaves_a_stretch_that_was_not_scored_blank():
    moments = {"video_id": ["v"] * 5, "until_sec": [9, 1, 2, 3, 10], "true_answer": [*"baabb"], "answer": [*"baaab"]}
    (video,) = timelines.timelines({name: np.array(values) for name, values in moments.items()}).videos

    def seconds(spans):
        return [(span.name, round(1 + 10 * span.left), round(10 * span.width)) for span in spans]

    assert seconds(video.true) == [("a", 1, 2), ("b", 3, 1), ("b", 9, 2)]
    assert seconds(video.wrong) == [("wrong", 3, 1)]


@pytest.mark.parametrize(
    ("without", "headings"),
    [
        ((), ["How far", "Can its", "What it", "Along whole"]),
        (("ahead_sec", "until_sec"), ["Can its", "What it"]),
        (("answer",), []),
    ],
)
def test_any_task_gets_the_views_that_its_predictions_allow(tmp_path, without, headings):
    columns = {name: values for name, values in predicted().items() if name not in without}
    page = page_of(tmp_path, replace(run_results(), details=[stored(tmp_path, columns)]))
    section = page.section("close-up")
    found = [part.text for part in section.find() if part.tag in ("h3", "figcaption")] if section else []
    assert [" ".join(text.split()[:2]) for text in found] == headings
    assert not page.find("script") and (not section or HOSTILE in section.text)


def test_the_folds_are_looked_at_together(tmp_path):
    places = [{"dataset": f"kitchen-split{k}"} for k in (1, 2)]
    results = results_of([score(fold=k, **place) for k, place in enumerate(places, 1)])
    details = [stored(tmp_path, predicted(seed=k), str(k), **place) for k, place in enumerate(places)]
    assert "5 of the 16 evaluation videos" in page_of(tmp_path, replace(results, details=details)).text


def test_a_query_stands_beside_its_nearest_videos(tmp_path):
    columns = {"video_id": ["q1", "q2"], "true_answer": ["run", "hop"]}
    columns |= {"nearest": [["a", "b"], ["c", "d"]], "nearest_answer": [["run", "run"], ["run", "hop"]]}
    sample = Sample(video_id="q2", predicted=["run"], true=["hop"])
    results = replace(
        run_results(task="retrieval"), details=[stored(tmp_path, columns, task="retrieval", samples=[sample])]
    )
    figures = page_of(tmp_path, results).section("examples").find("figure")
    assert [(figure.attributes["class"], figure.text) for figure in figures] == [
        ("query", "hop q2"),
        ("miss", "run c"),
        ("hit", "hop d"),
    ]
