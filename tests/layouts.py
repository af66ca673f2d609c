"""Small datasets in the layouts that the official downloaders leave on disk.

Each writer takes `write_video(path, seconds)`, which is called for every video file once its folder exists.
Actions are (start_sec, end_sec, verb id, noun id), in seconds from the first picture of the whole video.
"""

import csv
import json
import math
from dataclasses import dataclass

EGO4D_FPS = 30
EGO4D_OFFSET = 323 / 15360  # when the first picture of most Ego4D videos is shown


def empty_file(path, seconds):
    """A `write_video` for tests that decode nothing."""
    path.touch()


def steady_actions(count, *, start=0.0, every=1.0, verbs=3, nouns=4):
    """Back-to-back actions that cycle through the classes."""
    return [(start + i * every, start + (i + 1) * every, i % verbs, i % nouns) for i in range(count)]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def _place(write_video, path, seconds):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(path, seconds)


@dataclass
class Ego4dClip:
    uid: str
    split: str | None  # None for a clip of another benchmark
    start_sec: float
    end_sec: float
    actions: list | tuple = ()


@dataclass
class Ego4dVideo:
    uid: str
    seconds: float
    clips: list | tuple = ()
    summaries: list | tuple = ()  # (start_sec, end_sec, text)
    redacted: list | tuple = ()  # (start_sec, end_sec)
    stereo: bool = False
    participant: int | None = None
    split_fho: str | None = None
    offset: float = EGO4D_OFFSET


def ego4d_video(uid, split, actions=(), *, seconds=None, **fields):
    """A video that is one clip from end to end, or has no clip if `split` is None."""
    seconds = seconds or actions[-1][1]
    clips = [Ego4dClip(f"{uid}-clip", split, 0, seconds, actions)] if split else []
    return Ego4dVideo(uid, seconds, clips, **fields)


def _clip_frames(video, clip):
    """Clip bounds are round seconds on the video's clock; their frames are those on screen then."""
    return [max(math.floor((time - video.offset) * EGO4D_FPS + 1e-6), 0) for time in (clip.start_sec, clip.end_sec)]


def _ego4d_metadata(video):
    redacted = [{"start_sec": start + video.offset, "end_sec": end + video.offset} for start, end in video.redacted]
    return {
        "video_uid": video.uid,
        "duration_sec": video.seconds,
        "is_stereo": video.stereo,
        "fb_participant_id": video.participant,
        "split_fho": video.split_fho,
        "has_redacted_regions": bool(redacted),
        "redacted_intervals": redacted,
        "video_metadata": {"fps": EGO4D_FPS, "video_start_sec": video.offset, "video_duration_sec": video.seconds},
    }


def _lta_records(video, clip):
    first, last = _clip_frames(video, clip)
    for index, (start, end, verb, noun) in enumerate(clip.actions):
        record = {"video_uid": video.uid, "clip_uid": clip.uid, "action_idx": index}
        record |= {"clip_parent_start_sec": clip.start_sec, "clip_parent_start_frame": first}
        record |= {"clip_parent_end_sec": clip.end_sec, "clip_parent_end_frame": last}
        for edge, time in (("start", start), ("end", end)):
            record[f"action_clip_{edge}_sec"] = time + video.offset - clip.start_sec
            record[f"action_clip_{edge}_frame"] = round(time * EGO4D_FPS) - first
        labels = {"verb": f"verb_{verb}", "noun": f"noun_{noun}", "verb_label": verb, "noun_label": noun}
        yield record if clip.split == "test" else record | labels


def _narration(video):
    summaries = [
        {"start_sec": start + video.offset, "end_sec": end + video.offset, "summary_text": f"#Summary {text}"}
        for start, end, text in video.summaries
    ]
    return {"status": "complete", "narration_pass_1": {"narrations": [], "summaries": summaries}}


def write_ego4d(root, videos, write_video=empty_file, *, version="v2", source="full_scale", verbs=3, nouns=4):
    """`source` is the folder of videos to fill: full_scale, video_540ss, clips or clips_540ss."""
    annotations = root / version / "annotations"
    clips = [(video, clip) for video in videos for clip in video.clips]
    listed = []
    for video, clip in clips:
        first, last = _clip_frames(video, clip)
        times = {"video_start_sec": clip.start_sec, "video_end_sec": clip.end_sec}
        frames = {"video_start_frame": first, "video_end_frame": last}
        listed.append({"clip_uid": clip.uid, "video_uid": video.uid, **times, **frames})
    write_json(root / "ego4d.json", {"videos": [_ego4d_metadata(video) for video in videos], "clips": listed})
    for split, name in (("train", "train"), ("val", "val"), ("test", "test_unannotated")):
        records = [record for video, clip in clips if clip.split == split for record in _lta_records(video, clip)]
        if records or split != "test":
            write_json(annotations / f"fho_lta_{name}.json", {"version": "2.0", "split": split, "clips": records})
    names = {"verbs": [f"verb_{i}" for i in range(verbs)], "nouns": [f"noun_{i}" for i in range(nouns)]}
    write_json(annotations / "fho_lta_taxonomy.json", names)
    write_json(annotations / "narration.json", {video.uid: _narration(video) for video in videos})
    files = [(video.uid, video.seconds) for video in videos]
    if source.startswith("clip"):
        files = [(clip.uid, clip.end_sec - clip.start_sec) for _, clip in clips]
    for uid, seconds in files:
        _place(write_video, root / version / source / f"{uid}.mp4", seconds)


def _timestamp(seconds):
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def _epic_rows(videos):
    """Rows from participant_id on. The frame columns count 60 a second, whatever the video's rate."""
    for video_id, actions in videos.items():
        for index, (start, end, verb, noun) in enumerate(actions):
            times = [_timestamp(start), _timestamp(end), int(start * 60) + 1, int(end * 60)]
            yield index, [video_id[:3], video_id, *times, f"verb_{verb}", verb, f"noun_{noun}", noun]


EPIC_COLUMNS = (
    "participant_id,video_id,start_timestamp,stop_timestamp,start_frame,stop_frame,verb,verb_class,noun,noun_class"
)


def _lengths(videos):
    return {video_id: max(action[1] for action in actions) for video_id, actions in videos.items()}


def write_epic_videos(root, lengths, write_video=empty_file, *, layout="current"):
    """`lengths` maps video ids to seconds. The layout is "current" or "2018"."""
    for video_id, seconds in lengths.items():
        participant = video_id[:3]
        folders = {
            "current": f"EPIC-KITCHENS/{participant}/videos",
            "2018": f"EPIC_KITCHENS_2018/videos/train/{participant}",
        }
        _place(write_video, root / folders[layout] / f"{video_id}.MP4", seconds)


def write_epic55(root, annotations, videos, write_video=empty_file, *, layout="current", verbs=3, nouns=4):
    """`videos` maps ids to actions. The last fifth of each participant's videos, rounded up, will validate."""
    rows = [[uid, *row] for uid, (_, row) in enumerate(_epic_rows(videos))]
    write_csv(annotations / "EPIC_train_action_labels.csv", f"uid,{EPIC_COLUMNS}", rows)
    for kind, count in (("verb", verbs), ("noun", nouns)):
        classes = [[i, f"{kind}_{i}"] for i in range(count)]
        write_csv(annotations / f"EPIC_{kind}_classes.csv", f"{kind}_id,class_key", classes)
        write_csv(annotations / f"EPIC_many_shot_{kind}s.csv", f"{kind}_class,{kind}", classes[: count // 2])
    write_csv(annotations / "EPIC_video_info.csv", "video,duration", _lengths(videos).items())
    write_epic_videos(root, _lengths(videos), write_video, layout=layout)


def write_epic100(root, annotations, train, val, write_video=empty_file, *, layout="current", verbs=3, nouns=4):
    """`train` and `val` map video ids to actions. Rows are sorted by id as text, as in the published files."""
    for name, videos in (("train", train), ("validation", val)):
        rows = sorted([f"{row[1]}_{index}", *row] for index, row in _epic_rows(videos))
        write_csv(annotations / f"EPIC_100_{name}.csv", f"narration_id,{EPIC_COLUMNS}", rows)
    for kind, count in (("verb", verbs), ("noun", nouns)):
        write_csv(annotations / f"EPIC_100_{kind}_classes.csv", "id,key", [[i, f"{kind}_{i}"] for i in range(count)])
        write_csv(annotations / f"EPIC_100_tail_{kind}s.csv", kind, [[i] for i in range(count // 2, count)])
    write_csv(annotations / "EPIC_100_video_info.csv", "video_id,duration", _lengths(train | val).items())
    write_epic_videos(root, _lengths(train | val), write_video, layout=layout)


def write_ucf101(root, write_video=empty_file, *, classes=("Archery", "Bowling"), groups=3, clips=1, seconds=2):
    """Split k tests on the groups k, k + 3, ..."""
    lists = root / "ucfTrainTestlist"
    lists.mkdir(parents=True)
    (lists / "classInd.txt").write_text("".join(f"{i} {name}\r\n" for i, name in enumerate(classes, 1)))
    entries = [
        (f"{name}/v_{name}_g{group:02}_c{clip:02}.avi", number, (group - 1) % 3 + 1)
        for number, name in enumerate(classes, 1)
        for group in range(1, groups + 1)
        for clip in range(1, clips + 1)
    ]
    for fold in (1, 2, 3):
        (lists / f"trainlist0{fold}.txt").write_text("".join(f"{n} {i}\r\n" for n, i, k in entries if k != fold))
        (lists / f"testlist0{fold}.txt").write_text("".join(f"{n}\r\n" for n, _, k in entries if k == fold))
    for name, _, _ in entries:
        _place(write_video, root / "UCF-101" / name, seconds)


def write_hmdb51(root, write_video=empty_file, *, classes=("clap", "wave"), clips=4, seconds=2):
    """In every split, of each four clips two train, one is tested and one is unused. The names are awkward."""
    lists = root / "testTrainMulti_7030_splits"
    lists.mkdir(parents=True)
    for label in classes:
        names = [f"{'#-'[i % 2]}Film_[{i}]_(a&b;c)!_{label}_f_nm_np1_fr_med_{i}.avi" for i in range(clips)]
        for fold in (1, 2, 3):
            lines = (f"{name} {'2110'[(i + fold) % 4]} \n" for i, name in enumerate(names))
            (lists / f"{label}_test_split{fold}.txt").write_text("".join(lines))
        for name in names:
            _place(write_video, root / label / name, seconds)


def write_kinetics400(
    root, write_video=empty_file, *, classes=("abseiling", "air drumming"), train=2, val=1, seconds=2
):
    """`train` and `val` count the clips of each class."""
    for split, count in (("train", train), ("val", val)):
        clips = [(label, f"-{split[0]}_{k:03}{i:05}") for k, label in enumerate(classes) for i in range(count)]
        rows = [[label, youtube_id, 5, 15, split, 0] for label, youtube_id in clips]
        write_csv(root / "annotations" / f"{split}.csv", "label,youtube_id,time_start,time_end,split,is_cc", rows)
        for _, youtube_id in clips:
            _place(write_video, root / split / f"{youtube_id}_000005_000015.mp4", seconds)


def write_class_folders(root, write_video=empty_file, *, classes=("assemble", "pack"), videos=5, seconds=2):
    for label in classes:
        for index in range(videos):
            _place(write_video, root / label / f"{index:03}.mp4", seconds)


def write_labelled_folder(root, videos, write_video=empty_file, **columns):
    """`videos` maps names to actions. Each keyword is a further column that maps names to values, such as `split`."""
    rows = [
        [f"{name}.mp4", start, end, f"verb_{verb}", f"noun_{noun}", *(values[name] for values in columns.values())]
        for name, actions in videos.items()
        for start, end, verb, noun in actions
    ]
    write_csv(root / "labels.csv", ",".join(["video,start,end,verb,noun", *columns]), rows)
    for name, seconds in _lengths(videos).items():
        _place(write_video, root / f"{name}.mp4", seconds)
