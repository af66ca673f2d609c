"""The sequence head: what it learns, what it may see, and that a stream agrees with it."""

from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pytest
import torch
from safetensors.torch import load, save

from mvp.heads import build_head
from mvp.heads.base import Lesson
from mvp.heads.probing import evaluate_probe, fit_probe, heads_for
from mvp.heads.sequence import fitting, network
from mvp.heads.sequence.model import SequenceModel
from mvp.heads.sequence.stream import Stream
from mvp.heads.sequence.training import calibrate
from mvp.observations import Embeddings
from mvp.tasks import Labels, build_task
from mvp.tasks.examples import held_out
from mvp.tasks.prediction.forecasts import forecast_actions
from tests.mvp.tasks.datasets import NOUNS, PROBE, scripted, task_for, values_of, with_column

SMALL = {"width": 24, "members": 2, "updates": 60}
TINY = {"width": 8, "members": 2, "updates": 4}


@dataclass
class Rows:
    """A noisy code of the action on screen, in one of four regions. Rows come off the steps' grid, with a gap."""

    labels: Labels
    changed: dict = field(default_factory=dict)

    def embeddings(self, video):
        if video in self.changed:
            return self.changed[video]
        complete = np.delete(np.arange(1, 128) * 0.3, np.s_[40:48])
        actions, rng = self.labels.actions, np.random.default_rng(video)
        shown = np.searchsorted(actions.video, video) + ((complete - 0.01) // 1.6).astype(int)
        codes = np.random.default_rng(0).normal(size=(2, NOUNS, 12))
        rows = 0.3 * rng.normal(size=(len(complete), 4, 12))
        rows[:, video % 2] += codes[0, actions.verb[shown]] + codes[1, actions.noun[shown]]
        return Embeddings(rows.astype(np.float16), complete)


@cache
def fitted():
    task = task_for("boundary_free", scripted(val=4))
    head, seen = build_head("sequence", PROBE, SMALL), Rows(task.labels)
    return task, head, seen, load(save(fit_probe(task, head, seen, seed=0).state))


def lesson_of(task, seen):
    examples = task.examples("train")
    return Lesson(task, examples, held_out(examples.units, 0.2, 0), seen, 0, "cpu")


def all_logits(predictor):
    return predictor.logits(predictor.cases)


def test_it_beats_the_clock():
    task, head, seen, state = fitted()
    ours = values_of(evaluate_probe(task, head, state, seen, seed=0).scores)
    clock = values_of(head.evaluate_controls(task, 0, "cpu")["clock"].scores)
    assert ours["next_top1"] > clock["next_top1"] + 0.3 and ours["now_top1"] > clock["now_top1"] + 0.3


def test_a_readout_that_is_right_half_the_time_is_calibrated_to_say_so():
    truth, guess = torch.randint(20, (2, 2000), generator=torch.Generator().manual_seed(0))
    summaries = torch.eye(20)[torch.where(torch.arange(2000) % 2 == 0, truth, guess)]
    readout = network.Readout({"next_weight": 8 * torch.eye(20), "next_bias": torch.zeros(1, 20)})
    calibrate(readout, summaries, {"next": truth[:, None]})
    assert readout(summaries)["next"].softmax(dim=-1).max().item() == pytest.approx(0.525, abs=0.03)


@pytest.mark.parametrize("name", ["boundary_free", "order_specific", "forecaster", "remainder", "next_action"])
def test_no_row_that_is_incomplete_at_a_moment_changes_its_forecast(name):
    task = task_for(name, scripted(train=4, val=1))
    head, seen = build_head("sequence", PROBE, TINY), Rows(task.labels)
    state, examples = head.fit(lesson_of(task, seen)).final, task.examples("val")
    video, before = int(examples.video[0]), all_logits(head.predict(state, examples, seen))
    own = seen.embeddings(video)
    for row in (len(examples) // 3, len(examples) // 2):
        known = int(own.known_by(examples.until_sec[row]))
        for first, same in ((known, True), (max(0, known - 8), False)):
            rows = own.rows.copy()
            rows[first:] += 5
            after = all_logits(head.predict(state, examples, Rows(task.labels, {video: replace(own, rows=rows)})))
            assert all(torch.equal(before[output][row], after[output][row]) for output in before) == same


def test_a_stream_agrees_with_the_whole_video_at_every_moment(monkeypatch):
    monkeypatch.setattr(network, "CHUNK_STEPS", 7)
    task, head, seen, state = fitted()
    examples = task.examples("val")
    examples = replace(examples, until_sec=np.maximum(0, examples.until_sec - np.arange(len(examples)) % 5 * 0.2))
    whole = all_logits(head.predict(state, examples, seen))
    rows = np.flatnonzero(examples.video == examples.video[-1])
    own, stream, added = seen.embeddings(examples.video[-1]), Stream(state), 0
    for row in rows[examples.until_sec[rows].argsort()]:
        while added < own.known_by(examples.until_sec[row]):
            stream.add(own.rows[added], own.complete_sec[added])
            added += 1
        for name, values in all_logits(stream.predict(examples.until_sec[row])).items():
            torch.testing.assert_close(values[0], whole[name][row], atol=5e-3, rtol=0)


def test_a_stream_gives_a_forecast_in_words_and_refuses_to_go_back():
    task, _, seen, state = fitted()
    own, stream = seen.embeddings(0), Stream(state)
    for row, complete_sec in zip(own.rows[:29], own.complete_sec, strict=False):
        stream.add(row, complete_sec)
    (found,) = forecast_actions(stream.predict(8.8), state, task.labels.names, task.protocol, seed=0)
    assert sum(entry["probability"] for entry in found["next"]) == pytest.approx(1, abs=1e-4)
    assert 0 < found["next_in_sec"] < found["next_ends_in_sec"] < 4 and 0 < found["now_ends_in_sec"] < 2
    with pytest.raises(ValueError, match="cannot go back"):
        stream.add(own.rows[0], 8.7)
    with pytest.raises(ValueError, match="shape"):
        stream.add(own.rows[0, 0], 9.0)


def test_one_fit_serves_every_task_and_gives_what_its_own_fit_would(monkeypatch):
    first = task_for("boundary_free", scripted(train=6, val=1))
    second = build_task("order_agnostic", first.labels, first.protocol, PROBE)
    seen, head = Rows(first.labels), build_head("sequence", PROBE, TINY)
    alone = build_head("sequence", PROBE, TINY).fit(lesson_of(second, seen)).final
    head.fit(lesson_of(first, seen))
    monkeypatch.setattr(fitting, "train_member", None)
    torch.testing.assert_close(head.fit(lesson_of(second, seen)).final, alone, rtol=0, atol=0)


def test_the_trial_has_not_learnt_from_held_out_labels_nor_any_fit_from_validation_labels():
    catalog = scripted(train=6, val=2, test=0)
    task = task_for("boundary_free", catalog)
    seen, lesson = Rows(task.labels), lesson_of(task, None)
    held = np.isin(task.labels.actions.video, lesson.examples.video[lesson.held])

    def fit_with_reversed(rows):
        verbs, nouns = task.labels.actions.verb.copy(), task.labels.actions.noun.copy()
        verbs[rows], nouns[rows] = verbs[rows][::-1], nouns[rows][::-1]
        other = with_column(with_column(catalog, "segments", "verb", verbs), "segments", "noun", nouns)
        head, changed = build_head("sequence", PROBE, TINY), task_for("boundary_free", other)
        return head.fit(lesson_of(changed, seen)), head.key(changed)

    (plain, key), (with_held, held_key), (with_val, val_key) = map(
        fit_with_reversed, ([], held, task.labels.actions.split == "val")
    )
    torch.testing.assert_close(with_val.final, plain.final, rtol=0, atol=0)
    assert val_key == key != held_key
    first, second = (f"sequence.reader{number}.see.weight" for number in range(2))
    assert torch.equal(with_held.trial[first], plain.trial[first])
    assert not torch.equal(with_held.final[second], plain.final[second])


@pytest.mark.parametrize("name", ["boundary_free", "order_agnostic"])
def test_with_few_groups_every_member_learns_from_all_of_them_and_only_the_trial_lacks_one(name, monkeypatch):
    days = [f"day {number % 3}" for number in range(15)] + ["a new day"]
    task = task_for(name, with_column(scripted(train=15, val=1, test=0), "videos", "group", days))
    learnt_from, train_member = [], fitting.train_member

    def recording(reader, timelines, questions, held, **how):
        learnt_from.append({days[video] for video in questions[~held].timeline.tolist()})
        return train_member(reader, timelines, questions, held, **how)

    monkeypatch.setattr(fitting, "train_member", recording)
    monkeypatch.setattr(fitting, "SCENE_NOISES", (0.4,))
    lesson = lesson_of(task, Rows(task.labels))
    trial, final = build_head("sequence", PROBE, TINY).fit(lesson)
    assert learnt_from == [set(lesson.examples.units[~lesson.held]), set(days[:3]), set(days[:3])]
    assert len(learnt_from[0]) == final["sequence.members"] == 2
    assert not torch.equal(trial["sequence.reader0.see.weight"], final["sequence.reader0.see.weight"])


@pytest.mark.parametrize("groups", [3, 15])
def test_few_groups_get_the_mean_of_the_members_probabilities_and_many_that_of_their_logits(groups, monkeypatch):
    days = [f"day {number % groups}" for number in range(15)] + ["a new day"]
    task = task_for("boundary_free", with_column(scripted(train=15, val=1, test=0), "videos", "group", days))
    trained, train_member = [], fitting.train_member

    def recording(*lessons, **how):
        trained.append(train_member(*lessons, **how))
        return trained[-1]

    monkeypatch.setattr(fitting, "train_member", recording)
    monkeypatch.setattr(fitting, "SCENE_NOISES", (0.4,))
    head, seen, examples = build_head("sequence", PROBE, TINY), Rows(task.labels), task.examples("val")
    state = load(save(head.fit(lesson_of(task, seen)).final))
    found, readers = all_logits(head.predict(state, examples, seen)), SequenceModel.of(state).readers
    alone = [SequenceModel(replace(readers, members=[each.reader]), [each.readout]) for each in trained[-2:]]
    one, other = (all_logits(model.predict(examples, seen)) for model in alone)

    for name, chance in {"next": partial(torch.softmax, dim=-1), "verb_set": torch.sigmoid}.items():
        mixed, blended = (chance(one[name]) + chance(other[name])) / 2, chance((one[name] + other[name]) / 2)
        assert not torch.allclose(mixed, blended, atol=1e-4)
        torch.testing.assert_close(chance(found[name]), mixed if groups == 3 else blended)


def test_held_out_videos_choose_the_amount_of_scene_noise(monkeypatch):
    # Without groups, the held-out videos follow scripts that can be learnt from the others.
    task = task_for("boundary_free", with_column(scripted(train=16, val=1, test=0), "videos", "group", [None] * 17))

    def fitted_under(*noises):
        monkeypatch.setattr(fitting, "SCENE_NOISES", noises)
        return build_head("sequence", PROBE, SMALL).fit(lesson_of(task, Rows(task.labels))).final

    mild, drowning = 0.4, 100.0
    for noises in ((mild, drowning), (drowning, mild)):
        torch.testing.assert_close(fitted_under(*noises), fitted_under(mild), rtol=0, atol=0)


def test_a_lone_training_video_is_enough_and_tasks_without_a_moment_keep_the_linear_head():
    tasks = {name: task_for(name, scripted(train=1, val=1)) for name in ("order_specific", "recognition", "summary")}
    heads = heads_for(tasks, dict.fromkeys(tasks, "sequence"), {"sequence": TINY})
    assert [head.name for head in heads.values()] == ["sequence", "linear", "linear"]
    task, head = tasks["order_specific"], heads["order_specific"]
    assert np.isfinite(fit_probe(task, head, Rows(task.labels), seed=0).held_out_loss)


def test_rows_that_are_not_numbers_are_refused():
    task, head, seen, state = fitted()
    video = int(task.examples("val").video[0])
    broken = replace(seen.embeddings(video), rows=seen.embeddings(video).rows * np.nan)
    with pytest.raises(FloatingPointError, match="NaN"):
        head.predict(state, task.examples("val"), Rows(task.labels, {video: broken}))
